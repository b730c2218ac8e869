//! Each recipe in `docs/recipes.md`, as it is written there. The one for Kubernetes also runs on a
//! real cluster, in `real/plans.rs`.

use serde_json::{Value, json};

use crate::support::Gate;

const PAGE: &str = include_str!("../../../../docs/recipes.md");
const KUBERNETES: &str = "[mcp.cluster]\ncommand = ['absent']\n\
    [skills.'deploy.restart']\nmcp = 'cluster'\nplatform = 'kubernetes'\n\
    [skills.'deploy.rollback']\nmcp = 'cluster'\nplatform = 'kubernetes'\n";

fn block<'a>(section: &'a str, language: &str) -> &'a str {
    let (_, rest) = section.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

fn recipes() -> impl Iterator<Item = &'static str> {
    PAGE.split("\n## ").skip(1)
}

/// The policy of the recipe whose title begins so.
pub fn policy(title: &str) -> &'static str {
    block(recipes().find(|recipe| recipe.starts_with(title)).unwrap(), "cedar")
}

/// What `policy explain` says of a case, with the skill as the gate itself prepares it.
async fn explain(gate: &Gate, case: &toml::Value) -> Value {
    let request = json!({ "skill": case["skill"], "input": case["input"] }).to_string();
    let at = case.get("at").map_or("2026-01-01".into(), ToString::to_string);
    let caller = case["as"].as_str().unwrap();
    let explain = ["policy", "explain", "--as", caller, "--data", &request, "--at", &at];
    gate.operate(&[&explain[..], &["-o", "json"]].concat()).await.json()
}

#[tokio::test]
async fn each_recipe_passes_its_cases_and_the_gate_itself_rules_the_same() {
    assert_eq!(recipes().count(), 6);
    for recipe in recipes() {
        let (cases, needs_cluster) = (block(recipe, "toml"), recipe.contains("deploy."));
        let cluster = if needs_cluster { KUBERNETES } else { "" };
        let gate = Gate::configure(&format!("{}{cluster}", block(PAGE, "toml")));
        gate.edit_config("[\"sre\", \"leads\"]", "[\"sre\", \"leads\", \"finance\"]");
        gate.write("policy.cedar", block(recipe, "cedar"));
        gate.write("policy.test.toml", cases);
        let ran = gate.operate(&["policy", "test", "policy.test.toml"]).await;
        assert_eq!(ran.code, 0, "{recipe}\n{}{}", ran.stdout, ran.stderr);
        if needs_cluster {
            continue;
        }
        let checked = gate.operate(&["policy", "check", "-o", "json"]).await.json();
        for finding in checked["findings"].as_array().unwrap() {
            assert!(
                finding["problem"].as_str().unwrap().starts_with("no rule permits"),
                "{finding}"
            );
        }
        for case in cases.parse::<toml::Table>().unwrap()["case"].as_array().unwrap() {
            let ruling = explain(&gate, case).await;
            let outcome = match ruling["detail"] == "POLICY_ERROR" {
                true => "error",
                false => ruling["outcome"].as_str().unwrap(),
            };
            assert_eq!(Some(outcome), case["expect"].as_str(), "{case}");
        }
    }
}
