//! Mistakes in the tables of programs and APIs.

use super::configure;
use crate::support::{ALLOW_ALL, run};

const TABLES: &str = r#"
[programs.ops]
[programs.ops.tools.purge]
command = ["./tool", { argument = "zone" }]
input.zone = { type = "string", pattern = "^[a-z.]+$" }

[http.shop]
url = "https://shop.example.com"
#shop
[http.shop.tools.refund]
request = "POST /orders/{order}/refunds"
input.order = { type = "string" }

[skills.refund]
backend = "shop"
tool = "refund"
#refund

[skills."deploy.status"]
backend = "ops"
platform = "helm"
"#;

#[tokio::test]
async fn a_mistake_stops_serve_at_its_line_with_advice() {
    for (from, to, advice) in [
        ("[\"./tool\", ", "[", "cannot be an argument"),
        ("[\"./tool\", { argument = \"zone\" }]", "\"./tool marker\"", "a list"),
        ("{ argument = \"zone\" }", "{ env = \"marker\" }", "a secret in `env`"),
        ("{ argument = \"zone\" }", "{ argument = \"zon\" }", "add input.zon"),
        ("{ argument = \"zone\" }", "\"{zone}\"", "{ argument = "),
        ("pattern", "patern", "no keyword `patern`"),
        ("tools.purge]", "tools.\"helm rollback\"]", "letters, digits"),
        ("POST /orders", "POST orders", "start with `/`"),
        ("{order}", "{id}", "add input.id"),
        ("https://shop", "http://shop", "allow_http"),
        ("https://shop", "https://me:marker@shop", "{ env = "),
        ("example.com", "example.com/?key=marker", "{ env = "),
        ("#shop", "headers.Idempotency-Key = 'a'", "its own key"),
        ("#shop", "read_only = ['refund']", "expose = true"),
        ("[http.shop]", "[http.ops]\nurl = 'https://a.example'\n[http.shop]", "rename one"),
        ("backend = \"shop\"", "backend = \"shap\"", "did you mean `shop`?"),
        ("#refund", "mcp = 'shop'", "remove one"),
        ("#refund", "summary = 'Refund {ordr}'", "did you mean `order`?"),
        ("#refund", "timeout = 90", "\"90s\""),
    ] {
        let gate = configure(TABLES, ALLOW_ALL);
        let config = gate.read("countersign.toml");
        let line = 1 + config.lines().position(|line| line.contains(from)).unwrap();
        gate.edit_config(from, to);
        let said = run(&mut gate.serve(), "").await.stderr;
        let is_clear = said.contains(&format!("countersign.toml:{line}:")) && said.contains(advice);
        assert!(is_clear && !said.contains("marker"), "{to}, line {line}: {said}");
    }
}

#[tokio::test]
async fn a_helm_skill_needs_a_programs_table_that_is_not_exposed_and_one_of_its_three_actions() {
    for (from, to, advice) in [
        ("backend = \"ops\"", "backend = \"shop\"", "names a [programs] table"),
        ("[programs.ops]", "[programs.ops]\nexpose = true", "remove `expose`"),
        ("deploy.status", "deploy.scale", "services, status and rollback"),
        ("backend = \"ops\"", "", "names no backend"),
    ] {
        let gate = configure(TABLES, ALLOW_ALL);
        gate.edit_config(from, to);
        let said = run(&mut gate.serve(), "").await.stderr;
        assert!(said.contains(advice), "{to}: {said}");
    }
}
