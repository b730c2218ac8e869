//! Whoever runs the command.

use std::io::{BufRead, Write};

/// Who the audit trail says ran a command.
pub fn name() -> String {
    std::env::var("USER").map_or("an operator".into(), |user| format!("the operator {user}"))
}

/// Asks a yes-or-no question on the terminal. Any answer but a yes is a no. `None` if the input
/// ends first.
pub async fn ask(question: &str) -> Option<bool> {
    eprint!("{question} [y/N] ");
    let _ = std::io::stderr().flush();
    let (answer, answered) = tokio::sync::oneshot::channel();
    // A plain thread, because the runtime would wait for a blocked task of its own before exiting.
    std::thread::spawn(move || answer.send(std::io::stdin().lock().lines().next()));
    let line = answered.await.ok()??.unwrap_or_default();
    Some(["y", "yes"].contains(&&*line.trim().to_lowercase()))
}
