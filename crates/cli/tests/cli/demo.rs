use std::fs;
use std::process::Stdio;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::support::{Browser, CommandOutput, PROGRAM, http, run};

/// Runs the demo in an empty folder. The releases that it starts share its stderr, which `run`
/// reads to the end, so this hangs if the demo leaves one running.
async fn demo(arguments: &[&str], answer: &str) -> CommandOutput {
    let folder = TempDir::new().unwrap();
    let ran = run(
        Command::new(PROGRAM)
            .arg("demo")
            .args(arguments)
            .env("TMPDIR", folder.path())
            .current_dir(&folder),
        answer,
    )
    .await;
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0, "the demo left files behind");
    ran
}

#[tokio::test]
async fn with_approve_it_prints_each_state_and_the_result_and_the_service_recovers() {
    let ran = demo(&["--approve"], "").await;
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    let mut rest = ran.stdout.as_str();
    for expected in [
        "HTTP 500",
        "credential is read-only",
        "submitted",
        "auth-required",
        "dep-2 (app-x:1.1-broken) → revision dep-1",
        "\"jobId\": \"dep-3\"",
        "completed",
        "HTTP 200",
    ] {
        rest = rest
            .split_once(expected)
            .unwrap_or_else(|| panic!("no {expected:?} in its place in {}", ran.stdout))
            .1;
    }
}

#[tokio::test]
async fn it_asks_and_fails_unless_the_answer_is_yes() {
    assert_eq!(demo(&[], "y\r\n").await.code, 0);
    for answer in ["n\n", "\n"] {
        let ran = demo(&[], answer).await;
        assert_eq!(
            (ran.code, ran.stdout.contains("rejected"), ran.stderr.contains("still failing")),
            (1, true, true),
            "{}",
            ran.stdout
        );
    }
}

#[tokio::test]
async fn the_link_that_it_prints_signs_in_once_and_the_answer_can_come_from_there() {
    let mut command = Command::new(PROGRAM);
    let mut demo = command
        .arg("demo")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
    let mut value_of = async |label: &str| loop {
        if let Some(value) = lines.next_line().await.unwrap().expect(label).strip_prefix(label) {
            break value.trim().to_owned();
        }
    };
    let (digest, link) = (value_of("Digest:").await, value_of("console").await);
    let entered = http().get(&link).send().await.unwrap();
    assert_eq!(http().get(&link).send().await.unwrap().status(), 401);

    let (url, browser) = (link.split_once("/console").unwrap().0, Browser::after(&entered));
    let page = entered.headers()["location"].to_str().unwrap().strip_prefix("/console").unwrap();
    let fields =
        [("form", &*browser.form_token(url).await), ("decision", "approve"), ("digest", &digest)];
    assert_eq!(browser.post(url, page, &fields).send().await.unwrap().status(), 303);
    assert_eq!(value_of("app-x is").await, "healthy again.");
    assert!(demo.wait().await.unwrap().success());
}
