//! Progress, logs, questions and cancels reach only the caller whose call caused them.

use serde_json::{Value, json};

use super::{call, text};
use crate::support::{ALLOW_ALL, Gate, Guest, Workshop};

const RELAY: &str = "relay = ['sampling', 'elicitation']";
const ELICIT: &str = "elicitation/create";

fn with_token(mut params: Value) -> Value {
    params["_meta"]["progressToken"] = "same".into();
    params
}

/// Each message's level or progress token, with its text.
fn said(messages: &[Value]) -> Vec<String> {
    let word = |params: &Value, names: [&str; 2]| {
        names.iter().find_map(|name| params[name].as_str()).unwrap_or_default().to_owned()
    };
    let notifications = messages.iter().filter_map(|message| message.get("params"));
    notifications
        .map(|params| {
            format!(
                "{} {}",
                word(params, ["level", "progressToken"]),
                word(params, ["data", "message"])
            )
        })
        .collect()
}

#[tokio::test]
async fn two_callers_with_one_progress_token_each_get_their_own_at_their_own_level() {
    for tool in ["look", "write"] {
        let shop = Workshop::start().await;
        let gate = Gate::with_policy(&shop.exposed(""), ALLOW_ALL).await;
        let (ann, bob) = (
            Guest::with_session(&gate, "monitor").await,
            Guest::with_session(&gate, "assistant").await,
        );
        bob.rpc("logging/setLevel", json!({ "level": "warning" })).await;
        let held = |log| with_token(call(tool, json!({ "log": log, "hold": true })));
        let (anns, bobs) = (
            ann.begin("tools/call", held("ann")).await,
            bob.begin("tools/call", held("bob")).await,
        );
        shop.release();
        assert_eq!(said(&anns.rest().await), ["debug ann", "error ann", "same ann"]);
        assert_eq!(said(&bobs.rest().await), ["error bob", "same bob"]);
        let stateless = Guest::stateless(&gate, "lead").begin("tools/call", held("cat")).await;
        assert_eq!(said(&stateless.rest().await), ["same cat"], "it named no log level");
    }
}

#[tokio::test]
async fn what_names_no_call_is_dropped_or_refused_unless_only_one_can_have_caused_it() {
    let shop = Workshop::start().await;
    let gate = Gate::start(&shop.exposed(RELAY)).await;
    let (ann, bob) = (
        Guest::with_session(&gate, "monitor").await,
        Guest::with_session(&gate, "assistant").await,
    );
    let unlabelled = |mut arguments: Value| {
        arguments["unlabelled"] = true.into();
        with_token(call("look", arguments))
    };
    let mut anns = ann.begin("tools/call", unlabelled(json!({ "log": "ann", "hold": true }))).await;
    let first =
        [anns.next().await.unwrap(), anns.next().await.unwrap(), anns.next().await.unwrap()];
    assert_eq!(said(&first), ["debug ann", "error ann", "same ann"]);

    let bobs = bob
        .begin("tools/call", unlabelled(json!({ "log": "bob", "ask": ELICIT })))
        .await
        .rest()
        .await;
    assert_eq!(said(&bobs), ["same bob"]);
    let refusal = &bobs[1]["result"]["structuredContent"]["error"]["message"];
    assert_eq!(refusal, "the gate cannot tell which caller to ask");
    shop.release();
    assert!(said(&anns.rest().await).is_empty());

    // Ann's call has ended, and the server could still be at work on it.
    let late = bob.rpc("tools/call", unlabelled(json!({ "ask": ELICIT }))).await;
    assert_eq!(late["result"]["structuredContent"]["error"]["message"], *refusal);

    let mut bobs = bob.begin("tools/call", call("look", json!({ "ask": ELICIT }))).await;
    let question = bobs.next().await.unwrap();
    ann.tell(json!({ "id": question["id"], "result": { "action": "accept" } })).await;
    bob.tell(json!({ "id": question["id"], "result": { "action": "decline" } })).await;
    let answered = bobs.next().await.unwrap();
    assert_eq!(answered["result"]["structuredContent"]["result"]["action"], "decline");
}

#[tokio::test]
async fn a_server_may_ask_only_what_the_operator_relays() {
    let shop = Workshop::start().await;
    let gate = Gate::start(&shop.exposed("relay = ['sampling']")).await;
    assert_eq!(shop.received("initialize")[0]["capabilities"], json!({ "sampling": {} }));
    for method in [ELICIT, "roots/list"] {
        let result = Guest::with_session(&gate, "monitor")
            .await
            .call("look", json!({ "ask": method }))
            .await;
        assert_eq!(
            result["structuredContent"]["error"]["message"],
            "the gate does not relay this request"
        );
    }
}

#[tokio::test]
async fn a_stateless_client_answers_by_calling_again_and_the_call_is_made_once() {
    for tool in ["look", "write"] {
        let shop = Workshop::start().await;
        let gate = Gate::with_policy(&shop.exposed(RELAY), ALLOW_ALL).await;
        let (guest, mut params) =
            (Guest::stateless(&gate, "monitor"), call(tool, json!({ "ask": ELICIT })));
        let asked = guest.rpc("tools/call", params.clone()).await["result"].take();
        let (key, question) = asked["inputRequests"].as_object().unwrap().iter().next().unwrap();
        assert_eq!(
            (&asked["resultType"], &question["method"]),
            (&json!("input_required"), &json!(ELICIT))
        );
        params["requestState"] = asked["requestState"].clone();
        params["inputResponses"] = json!({ key: { "action": "accept" } });
        let result = guest.rpc("tools/call", params).await["result"].take();
        assert_eq!(
            (&result["structuredContent"]["result"]["action"], shop.calls()),
            (&json!("accept"), 1)
        );
    }
}

#[tokio::test]
async fn a_cancel_reaches_the_server_only_from_the_calls_own_session() {
    for tool in ["look", "write"] {
        let shop = Workshop::start().await;
        let gate = Gate::with_policy(&shop.exposed(""), ALLOW_ALL).await;
        let ann = Guest::with_session(&gate, "monitor").await;
        let held = call(tool, json!({ "log": "begun", "hold": true }));
        let (id, request) = ann.request("tools/call", held);
        let messages = Guest::messages(request).await;
        let cancel = json!({ "method": "notifications/cancelled", "params": { "requestId": id } });
        for identity in ["assistant", "monitor"] {
            let other = Guest::with_session(&gate, identity).await;
            other.tell(cancel.clone()).await;
            assert_eq!(text(&other.call("look", json!({})).await), "done");
        }
        assert!(shop.received("notifications/cancelled").is_empty());
        ann.tell(cancel).await;
        shop.wait_for("notifications/cancelled", 1).await;
        assert!(messages.rest().await.iter().all(|message| message["id"].is_null()));
    }
}
