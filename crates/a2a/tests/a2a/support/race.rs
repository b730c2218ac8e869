//! Racing two operations until each has won.

use super::wait::with_timeout;

const MIN_ROUNDS: usize = 30;

/// Which of the two operations took effect first.
#[derive(Clone, Copy, PartialEq)]
pub enum Winner {
    Left,
    Right,
}

/// The head start in one round, counted in yields to the scheduler. A positive one favours the
/// left operation.
#[derive(Clone, Copy)]
pub struct HeadStart(i64);

impl HeadStart {
    /// Runs both operations at once, each after its delay.
    pub async fn join<L, R>(
        self,
        left: impl Future<Output = L>,
        right: impl Future<Output = R>,
    ) -> (L, R) {
        tokio::join!(after_yields(-self.0, left), after_yields(self.0, right))
    }
}

async fn after_yields<T>(yields: i64, operation: impl Future<Output = T>) -> T {
    for _ in 0..yields {
        tokio::task::yield_now().await;
    }
    operation.await
}

/// Runs at least `MIN_ROUNDS` rounds of a race, and goes on until each side has won. The test
/// fails if that has not happened by the timeout.
///
/// After each round the head start moves towards the loser, by a step that doubles while the same
/// side keeps winning. So both sides win on a machine of any speed, and the rounds stay near the
/// timing at which either could.
pub async fn race_both_ways(mut round: impl AsyncFnMut(HeadStart) -> Winner) {
    let mut winners = Vec::new();
    let mut head_start = 0;
    let mut step = 1;
    with_timeout(async {
        while winners.len() < MIN_ROUNDS
            || !winners.contains(&Winner::Left)
            || !winners.contains(&Winner::Right)
        {
            let winner = round(HeadStart(head_start)).await;
            step = if winners.last() == Some(&winner) { step * 2 } else { 1 };
            head_start += if winner == Winner::Left { -step } else { step };
            winners.push(winner);
        }
    })
    .await;
}
