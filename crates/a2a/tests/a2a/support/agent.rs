//! The agent under test. The first word of a message chooses what it does.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use countersign_a2a::{Agent, Artifact, HandlerError, Outcome, Turn, Wake};
use serde_json::json;
use tokio::sync::Semaphore;

/// Lets a test observe the handler and block it. It survives restarts of the server.
pub struct Probe {
    turns: AtomicUsize,
    effects: parking_lot::Mutex<Vec<String>>,
    permits: Semaphore,
}

impl Probe {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            turns: AtomicUsize::new(0),
            effects: Default::default(),
            permits: Semaphore::new(0),
        })
    }

    pub fn turns(&self) -> usize {
        self.turns.load(SeqCst)
    }

    pub fn effects(&self) -> Vec<String> {
        self.effects.lock().clone()
    }

    /// Unblocks this many calls of `hold`, now or when they are made.
    pub fn release(&self, steps: usize) {
        self.permits.add_permits(steps);
    }

    async fn hold(&self) {
        self.permits.acquire().await.unwrap().forget();
    }

    fn record(&self, effect: &str) {
        self.effects.lock().push(effect.into());
    }
}

pub fn agent(probe: &Arc<Probe>) -> Agent {
    let probe = probe.clone();
    Agent::new("tester", "Does as it is told", move |turn| handle(probe.clone(), turn))
        .input_modes(["text/*", "application/json", "image/png"])
}

async fn handle(probe: Arc<Probe>, turn: Turn) -> Result<Outcome, HandlerError> {
    let number = probe.turns.fetch_add(1, SeqCst);
    match (turn.wake(), turn.saved::<String>()?) {
        (Wake::Signal(signal), Some(saved)) => {
            return Ok(Outcome::complete(format!("{saved}: {signal}")));
        }
        (Wake::Expired, _) => return Ok(Outcome::reject("too late")),
        (_, Some(saved)) => {
            return Ok(Outcome::complete(format!(
                "{saved}: {}, after {}",
                turn.text(),
                turn.history().await?.len()
            )));
        }
        _ => {}
    }
    let text = turn.text();
    let (word, rest) = text.split_once(' ').unwrap_or((&text, ""));
    Ok(match word {
        "ask" => Outcome::need_input("What next?", "asked"),
        "wait" => Outcome::need_auth("May I?", "waited"),
        "expire" => Outcome::need_auth("Quickly?", "waited").expires_in(Duration::from_secs(1)),
        "reject" => Outcome::reject("No").with_reason("NOT_TODAY"),
        "reply" => Outcome::reply("Just this"),
        "slow-reply" => {
            turn.progress("Thinking").await?;
            Outcome::reply("Just this")
        }
        "typed" => Outcome::complete_with(turn.input::<Vec<u8>>()?.len()),
        "deep" => Outcome::complete((0..200).fold(json!(1), |inner, _| json!([inner]))),
        "big" => Outcome::complete("x".repeat(rest.parse()?)),
        "context" => Outcome::complete(json!({
            "caller": turn.owner(),
            "tenant": turn.tenant(),
            "correlation": turn.onward_terms().correlation_id,
            "extension": turn.uses_extension("urn:test"),
            "traced": turn.trace().is_some(),
        })),
        "error" | "panic" => {
            turn.spend(0).await?;
            assert_ne!(word, "panic", "marker-secret");
            return Err("marker-secret".into());
        }
        // This handler ignores cancellation.
        "hang" => {
            turn.progress("Hanging").await?;
            probe.hold().await;
            probe.record("went on");
            Outcome::complete("late")
        }
        "watch" => {
            turn.stopped().await;
            probe.record("saw the stop");
            Outcome::done()
        }
        "spend" => loop {
            turn.spend(4).await?;
            probe.record("spent");
        },
        "artifacts" => {
            let artifact = |text: &str| Artifact::new("a", [text.into()]);
            turn.chunk(artifact("p").with_metadata("k", 1).with_metadata("j", 1)).await?;
            turn.chunk(artifact("q").with_metadata("k", 2)).await?;
            probe.hold().await;
            Outcome::complete(artifact("r"))
        }
        // Sends each number below `rest` as a chunk. `held` waits for the probe before each one.
        "count" | "held" => {
            for n in 0..rest.parse()? {
                if word == "held" {
                    probe.hold().await;
                }
                turn.chunk(format!("{n} ")).await?;
            }
            Outcome::need_auth("Done counting", "counted")
        }
        "effects" => {
            turn.chunk(Artifact::new(format!("draft-{number}"), ["half".into()])).await?;
            turn.once("first", async || probe.record("first")).await?;
            let step = async |key: String| {
                probe.record(&key);
                probe.hold().await;
                Ok(())
            };
            turn.step("retryable", step).await?;
            let second = async || {
                probe.record("second");
                probe.hold().await;
            };
            turn.once("second", second).await?;
            Outcome::done()
        }
        _ => Outcome::complete(Artifact::new("echo", turn.message().parts.clone())),
    })
}
