//! The console over plain HTTP. `real::browser` drives it in Chromium.

use countersign_protocol::TaskState::*;
use futures_util::future::join_all;
use serde_json::json;

use crate::support::{
    Browser, Gate, HOSTILE, Tools, assert_completed, digest, ending, eventually, http, needing,
    token,
};

#[tokio::test]
async fn a_returned_request_comes_back_as_a_new_plan_with_no_votes() {
    let tools = Tools::start().await;
    let gate = Gate::with_policy(&tools.config("target = \"key\""), &needing("2 of sre")).await;
    let (first, browser) =
        (gate.ask(Tools::request("a", 1)).await, Browser::sign_in(&gate, &token("oncall")).await);
    gate.vote("backup", "approve", &first).await.unwrap();
    assert_eq!(
        [
            browser.decide(&gate, &first, "return", "").await,
            browser.decide(&gate, &first, "return", "use 2").await
        ],
        [400, 303]
    );
    eventually("it is returned", async || gate.current(&first).await.status.state == InputRequired)
        .await;
    assert!(gate.current(&first).await.status.text().contains("use 2"));

    let second = gate.ask(first.follow_up(Tools::request("a", 2))).await;
    assert_eq!(
        [
            browser.decide(&gate, &first, "approve", "").await,
            browser.decide(&gate, &second, "approve", "").await
        ],
        [409, 303]
    );
    assert!(gate.current(&second).await.status.state == AuthRequired && tools.calls().is_empty());
    gate.vote("backup", "approve", &second).await.unwrap();
    assert_completed(&gate.ended(&second).await);
    assert_eq!(tools.calls()[0]["arguments"]["value"], 2);

    let page = browser.get(&gate, &format!("/requests/{}", first.id)).await.1;
    assert!(
        ["oncall returned by console: use 2", "Plan 2", "The gate called set"]
            .iter()
            .all(|words| page.contains(words)),
        "{page}"
    );
    let finds = async |words: &str| {
        browser.get(&gate, &format!("/history?q={words}")).await.1.contains(&first.id)
    };
    assert_eq!(
        [finds("").await, finds("MONITOR").await, finds("nothing%25like_it").await],
        [true, true, false]
    );
}

#[tokio::test]
async fn neither_a_link_nor_another_sites_form_decides() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("")).await;
    let (task, browser) =
        (gate.ask(Tools::request("a", 1)).await, Browser::sign_in(&gate, &token("oncall")).await);
    let (path, others) = (
        format!("/requests/{}", task.id),
        Browser::sign_in(&gate, &token("backup")).await.form_token(&gate).await,
    );
    let link = format!(
        "{path}?decision=approve&digest={}&form={}",
        digest(&task),
        browser.form_token(&gate).await
    );
    assert_eq!(browser.get(&gate, &link).await.0, 200);
    for forged in [
        browser.post(&gate, &path, &[("decision", "approve"), ("digest", digest(&task))]),
        browser.post(
            &gate,
            &path,
            &[("decision", "approve"), ("digest", digest(&task)), ("form", &others)],
        ),
        browser.decision(&gate, &task, "approve", "").await.header("sec-fetch-site", "same-site"),
        browser
            .decision(&gate, &task, "approve", "")
            .await
            .header("origin", "https://other.example"),
        Browser::login(&gate, &token("backup"), "").header("origin", "null"),
    ] {
        assert_eq!(forged.send().await.unwrap().status(), 403);
    }
    assert_eq!(gate.current(&task).await.status.state, AuthRequired);
    browser
        .decision(&gate, &task, "deny", "")
        .await
        .header("origin", &gate.url)
        .send()
        .await
        .unwrap();
    assert_eq!(ending(&gate.ended(&task).await), (Rejected, "APPROVAL_DENIED", "no"));
    assert_eq!(
        [
            browser.decide(&gate, &task, "deny", "").await,
            browser.decide(&gate, &task, "approve", "").await
        ],
        [303, 409]
    );
}

#[tokio::test]
async fn a_session_outlives_a_restart_and_ends_with_sign_out_or_its_credential() {
    let tools = Tools::start().await;
    let mut gate = Gate::start(&tools.config("")).await;
    for (next, lands) in [
        ("/history", "/console/history"),
        ("//other.example", "/console"),
        ("/../api", "/console"),
        ("https://other.example", "/console"),
    ] {
        let response =
            Browser::login(&gate, &format!(" {}\r\n", token("oncall")), next).send().await.unwrap();
        assert_eq!(response.headers()["location"], lands);
        assert!(
            response.headers()["set-cookie"].to_str().unwrap().contains("HttpOnly; SameSite=Lax")
        );
    }
    let [leaves, rotated, stays] = join_all(
        ["oncall", "backup", "lead"].map(async |name| Browser::sign_in(&gate, &token(name)).await),
    )
    .await
    .try_into()
    .ok()
    .unwrap();
    leaves
        .post(&gate, "/logout", &[("form", &leaves.form_token(&gate).await)])
        .send()
        .await
        .unwrap();
    gate.write("backup.token", "a-new-token-for-backup");
    gate.restart().await;
    assert_eq!(
        [
            leaves.get(&gate, "").await.0,
            rotated.get(&gate, "").await.0,
            stays.get(&gate, "").await.0
        ],
        [303, 303, 200]
    );
    gate.edit_config("[agent]", "[console]\ntoken_login = false\n[agent]");
    gate.restart().await;
    let lost = stays.post(&gate, "/requests/some-task", &[]).send().await.unwrap();
    let page = lost.headers()["location"].to_str().unwrap().strip_prefix("/console").unwrap();
    assert!(stays.get(&gate, page).await.1.contains("nothing was decided"));
}

#[tokio::test]
async fn a_rule_can_name_the_channels_that_count() {
    let tools = Tools::start().await;
    let gate = Gate::with_policy(
        &tools.config(""),
        &format!("@channels(\"console\")\n{}", needing("sre")),
    )
    .await;
    let task = gate.ask(Tools::request("a", 1)).await;
    assert_eq!(gate.vote("oncall", "approve", &task).await.unwrap_err(), "WRONG_CHANNEL");
    Browser::sign_in(&gate, &token("oncall")).await.decide(&gate, &task, "approve", "").await;
    assert_eq!(gate.receipt(&task).await["approvals"][0]["channel"], "console");
}

#[tokio::test]
async fn hostile_text_is_text_on_every_page_and_in_the_terminal() {
    let tools = Tools::start().await;
    let gate = Gate::start(&tools.config("target = \"key\"")).await;
    let task = gate
        .ask(json!({
            "input": { "key": HOSTILE, "value": { HOSTILE: 1 } },
            "reason": HOSTILE,
            "evidence": [HOSTILE],
        }))
        .await;
    let browser = Browser::sign_in(&gate, &token("oncall")).await;
    let mut pages = vec![browser.get(&gate, "").await.1];
    let mut printed =
        vec![gate.command("oncall", &["approvals", "show", &task.id], "").await.stdout];
    browser.decide(&gate, &task, "deny", HOSTILE).await;
    gate.receipt(&task).await;
    for path in [
        format!("/requests/{}", task.id),
        "/history".into(),
        format!("/history?q={HOSTILE}"),
        format!("/login?next={HOSTILE}"),
    ] {
        pages.push(browser.get(&gate, &path).await.1);
    }
    printed.push(gate.operate(&["audit", "list"]).await.stdout);
    for text in pages.iter().chain(&printed) {
        assert!(
            text.contains("\\u202egnp.exe") && !text.contains(['\u{1b}', '\u{202e}']),
            "{text}"
        );
    }
    assert!(
        pages.iter().all(|page| !page.contains("<img src=x"))
            && !gate.read("log").contains(['\u{1b}', '\u{202e}'])
    );
    let headers =
        http().get(format!("{}/console/login", gate.url)).send().await.unwrap().headers().clone();
    assert!(headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
}
