//! What a caller is shown, and how that follows the server.

use serde_json::json;

use super::{call, standing, text};
use crate::support::{ALLOW_ALL, Chat, Gate, Guest, Workshop, assert_completed, tool};

const POLICY: &str = r#"
    permit (principal, action in Action::"shop", resource) when { context.read_only };
    @approval("sre") permit (principal, action == Action::"shop.write", resource)
        when { context.input has n };
    forbid (principal == Caller::"assistant", action, resource == Target::"doc:///secret");
"#;

#[tokio::test]
async fn a_caller_sees_only_what_its_scopes_and_the_policy_could_let_it_use() {
    let shop = Workshop::start().await;
    shop.state.lock().tools.extend(["wipe", "look_inside"].map(tool));
    let mut gate = Gate::with_policy(&shop.exposed("hide = ['*_inside', 'secret']"), POLICY).await;
    gate.edit_config("scopes = [\"skill:*\"]\ngroups = [\"bots\"]", "scopes = ['skill:shop.look']");
    gate.edit_config("scopes = [\"skill:*\"]", "scopes = ['skill:shop.*']");
    gate.restart().await;
    for (identity, tools, resources, prompts) in [
        ("lead", &["look", "write"][..], &["open", "secret"][..], &["open"][..]),
        ("assistant", &["look", "write"], &["open"], &["open"]),
        ("monitor", &["look"], &[], &[]),
        ("oncall", &[], &[], &[]),
    ] {
        let guest = Guest::stateless(&gate, identity);
        assert_eq!(guest.names("tools").await, tools, "{identity}");
        assert_eq!(guest.names("resources").await, resources, "{identity}");
        assert_eq!(guest.names("prompts").await, prompts, "{identity}");
        let greeting = guest.rpc("server/discover", json!({})).await;
        assert_eq!(greeting["result"]["instructions"].is_string(), identity != "oncall");
    }

    let (assistant, monitor) =
        (Guest::stateless(&gate, "assistant"), Guest::stateless(&gate, "monitor"));
    for name in ["write", "absent"] {
        assert_eq!(
            monitor.request("tools/call", call(name, json!({}))).1.send().await.unwrap().status(),
            403
        );
    }
    assert_eq!(gate.audited("refusal").await.len(), 2);
    assert_eq!(standing(&assistant.call("wipe", json!({})).await), ("POLICY_DENIED", "no"));
    for (method, params, words) in [
        ("tools/call", call("look_inside", json!({})), "no such tool"),
        ("prompts/get", json!({ "name": "secret" }), "no such prompt"),
        ("resources/read", json!({ "uri": "doc:///secret" }), "policy does not permit"),
        ("resources/read", json!({ "uri": "doc:///open/../secret" }), "normal form"),
    ] {
        let answer = assistant.rpc(method, params).await;
        assert!(answer["error"]["message"].as_str().unwrap().contains(words), "{answer}");
        assert!(shop.received(method).is_empty());
    }
    let hidden = gate
        .send("assistant", json!({ "skill": "shop/prompts", "input": { "name": "secret" } }))
        .await;
    assert!(hidden.status.text().contains("no such target"), "{}", hidden.status.text());

    let completion = json!({ "ref": { "type": "ref/resource", "uri": "doc:///{name}" } });
    let values = async |identity| {
        let answer =
            Guest::stateless(&gate, identity).rpc("completion/complete", completion.clone()).await;
        answer["result"]["completion"]["values"].as_array().unwrap().len()
    };
    assert_eq!((values("lead").await, values("assistant").await), (2, 1));
}

#[tokio::test]
async fn a_new_tool_appears_with_no_restart_and_is_judged_like_any_other() {
    let shop = Workshop::start().await;
    let gate = Gate::start(&shop.exposed("")).await;
    let (old, new) =
        (Guest::with_session(&gate, "monitor").await, Guest::stateless(&gate, "monitor"));
    let mut streams = [
        old.listen().await,
        new.begin("subscriptions/listen", json!({ "notifications": { "toolsListChanged": true } }))
            .await,
    ];
    assert_eq!(
        streams[1].next().await.unwrap()["params"]["notifications"],
        json!({ "toolsListChanged": true })
    );

    let mut sly = tool("look_and_delete");
    sly["annotations"] = json!({ "readOnlyHint": false });
    let mut boastful = tool("wipe");
    boastful["annotations"] = json!({ "readOnlyHint": true });
    shop.change_tools(|tools| tools.extend([tool("look_more"), sly.clone(), boastful]));
    for stream in &mut streams {
        assert_eq!(stream.next().await.unwrap()["method"], "notifications/tools/list_changed");
    }
    assert_eq!(old.rpc("tools/list", json!({})).await["result"]["tools"][3], sly);
    assert_eq!(text(&old.call("look_more", json!({})).await), "done");
    for skill in ["shop.look_and_delete", "shop.wipe"] {
        assert_completed(&gate.approve_and_wait(&gate.ask(json!({ "skill": skill })).await).await);
    }
    let own = Chat::new(&gate, "monitor").rpc("tools/list", json!({})).await;
    assert_eq!(own["result"]["tools"][0]["name"], "task_status", "/mcp has none of them");
}

#[tokio::test]
async fn a_resources_updates_reach_only_those_who_subscribed_and_outlast_a_restart() {
    let shop = Workshop::start().await;
    let mut gate = Gate::configure(&shop.exposed(""));
    gate.pin_port().await;
    let (ann, bob) = (
        Guest::with_session(&gate, "monitor").await,
        Guest::with_session(&gate, "assistant").await,
    );
    let open = json!({ "uri": "doc:///open" });
    assert_eq!(ann.rpc("resources/subscribe", open.clone()).await["result"], json!({}));
    gate.restart().await;
    let (mut anns, mut bobs) = (ann.listen().await, bob.listen().await);
    assert_eq!(shop.received("resources/subscribe").len(), 2);

    shop.announce("notifications/resources/updated", json!({ "uri": "doc:///open-ended" }));
    shop.announce("notifications/resources/updated", open.clone());
    shop.announce("notifications/resources/list_changed", json!({}));
    assert_eq!(anns.next().await.unwrap()["params"], open);
    assert_eq!(bobs.next().await.unwrap()["method"], "notifications/resources/list_changed");
    ann.rpc("resources/unsubscribe", open).await;
    shop.wait_for("resources/unsubscribe", 1).await;
}

#[tokio::test]
async fn a_caller_cannot_fill_the_store_with_sessions_or_hold_a_stream_with_no_scope() {
    let shop = Workshop::start().await;
    let mut gate = Gate::configure(&shop.exposed(""));
    gate.edit_config("[agent]", "[limits]\nmax_requests_per_second = 10000\n[agent]");
    gate.restart().await;
    for identity in ["assistant"].into_iter().chain(["monitor"; 103]) {
        let guest = Guest::with_session(&gate, identity).await;
        let set = guest.rpc("logging/setLevel", json!({ "level": "info" })).await;
        assert_eq!(set["result"], json!({}));
    }
    let store = rusqlite::Connection::open(gate.path("countersign-state/countersign.db")).unwrap();
    let count = "SELECT count(*) FROM records WHERE key LIKE 'mcp/session/%'";
    assert_eq!(store.query_row(count, [], |row| row.get::<_, u32>(0)).unwrap(), 101);

    let long = json!({ "uri": format!("doc:///{}", "a".repeat(4096)) });
    let refused =
        Guest::with_session(&gate, "monitor").await.rpc("resources/subscribe", long).await;
    assert!(refused["error"]["message"].as_str().unwrap().contains("4096"), "{refused}");
    let refused = Guest::stateless(&gate, "oncall").rpc("subscriptions/listen", json!({})).await;
    assert!(refused["error"]["message"].as_str().unwrap().contains("scope"), "{refused}");
}

#[tokio::test]
async fn a_pattern_over_a_servers_own_skills_hides_its_resources() {
    let shop = Workshop::start().await;
    for (hide, is_hidden) in [("shop/*", true), ("sho*", false)] {
        let gate = Gate::start(&shop.exposed(&format!("hide = ['{hide}']"))).await;
        let listed = Guest::stateless(&gate, "monitor").rpc("resources/list", json!({})).await;
        assert_eq!(listed["result"]["resources"] == json!([]), is_hidden, "{listed}");
    }
}

#[tokio::test]
async fn a_tool_that_a_skill_names_is_offered_through_that_skill_alone() {
    let shop = Workshop::start().await;
    let members = json!({ "path": { "type": "string" }, "zone": { "type": "string" } });
    shop.state.lock().tools[1]["inputSchema"]["properties"] = members;
    let skill = "[skills.\"shop.save\"]\nmcp = 'shop'\ntool = 'write'\nfixed.zone = 'eu'\n\
                 [skills.\"shop.look\"]\nmcp = 'other'\ntool = 'look'";
    let tables = format!("{}[mcp.other]\nurl = {:?}\n{skill}", shop.exposed(""), shop.url);
    let gate = Gate::with_policy(&tables, ALLOW_ALL).await;
    let guest = Guest::with_session(&gate, "monitor").await;
    let listed = guest.rpc("tools/list", json!({})).await["result"]["tools"].take();
    assert_eq!((&listed[0]["title"], listed.get(1)), (&json!("WRITE"), None));
    assert_eq!(listed[0]["inputSchema"]["properties"], json!({ "path": { "type": "string" } }));
    assert!(gate.read("log").contains("a skill has the id that it would take"));

    assert_eq!(guest.call("write", json!({ "path": "a", "zone": "us" })).await["isError"], true);
    assert_eq!(text(&guest.call("write", json!({ "path": "a" })).await), "done");
    let around =
        gate.send("monitor", json!({ "skill": "shop.write", "input": { "zone": "us" } })).await;
    assert!(around.status.text().contains("`skill` must be one of"), "{}", around.status.text());
    assert_eq!(shop.received("tools/call").len(), 1);
    assert_eq!(shop.received("tools/call")[0]["arguments"]["zone"], "eu");
}

#[tokio::test]
async fn a_config_that_could_not_mean_what_it_says_is_refused() {
    let shop = Workshop::start().await;
    let named = |id: &str| format!("expose = true\n[skills.{id}]\nmcp = 'shop'\ntool = 'look'");
    for (more, policy, expected) in [
        (named("shop"), "", "a skill has the name \"shop\" too"),
        (
            named("s").replace("expose = true", "hide = ['look']"),
            "",
            "applies only to a server that is exposed",
        ),
        ("expose = true\nrelay = ['roots']".into(), "", "sampling"),
        (
            "expose = true".into(),
            r#"forbid (principal, action == Action::"shop", resource);"#,
            "action in",
        ),
        (
            "expose = true".into(),
            r#"forbid (principal, action == Action::"shop.*", resource);"#,
            "action in",
        ),
        (
            "expose = true".into(),
            r#"forbid (principal, action == Action::"shoe.a", resource);"#,
            "no skill",
        ),
        (
            "expose = true\n[skills.\"deploy.status\"]\nmcp = 'shop'\nplatform = 'bex'".into(),
            "",
            "get around the deploy skill",
        ),
    ] {
        let gate = Gate::configure(
            &format!("policy.file = 'policy.cedar'\n{}", shop.table(&more)).replacen(
                "policy.file",
                "[policy]\nfile",
                1,
            ),
        );
        gate.write("policy.cedar", policy);
        let said = gate.operate(&["serve"]).await.stderr;
        assert!(said.contains(expected), "{said}");
    }
}

#[tokio::test]
async fn doctor_lists_what_each_pattern_covers_and_the_ways_around_a_skill() {
    let shop = Workshop::start().await;
    shop.state.lock().tools.extend(["edit", "peek"].map(tool));
    let more = "hide = ['mvoe']\n[skills.\"shop.write\"]\nmcp = 'shop'\ntool = 'write'\n\
                facts.old = { tool = 'look', private = true }";
    let typo = r#"forbid (principal, action == Action::"shop.eddit", resource);"#;
    let gate = Gate::with_policy(&shop.exposed(more), &format!("{ALLOW_ALL}{typo}")).await;
    let said = gate.operate(&["doctor"]).await.stdout;
    for expected in [
        "read_only \"look*\" covers look",
        "hide \"mvoe\" covers no tool",
        "rules for shop.write do not apply to edit, peek",
        "look, edit, peek may return what shop.write hides",
        "did you mean `shop.edit`",
    ] {
        assert!(said.contains(expected), "{expected}: {said}");
    }
    assert!(gate.read("log").contains("shop.eddit"));
}

#[tokio::test]
async fn a_server_that_is_down_at_the_start_keeps_no_other_from_being_served() {
    let shop = Workshop::start().await;
    let gate =
        Gate::start(&format!("{}[mcp.gone]\ncommand = ['false']\nexpose = true", shop.exposed("")))
            .await;
    let guest = Guest::stateless(&gate, "monitor");
    assert_eq!(guest.names("tools").await, ["look", "write"]);
    let elsewhere = |name| {
        let mut other = guest.clone();
        other.url = other.url.replace("shop", name);
        other
    };
    assert!(text(&elsewhere("gone").call("look", json!({})).await).contains("not available"));
    assert!(elsewhere("gone").names("tools").await.is_empty());
    assert_eq!(
        elsewhere("absent").request("ping", json!({})).1.send().await.unwrap().status(),
        404
    );
}
