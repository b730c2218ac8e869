//! Mistakes in the config and the policy.

use std::net::TcpListener;

use serde_json::json;

use crate::support::{Gate, Mode, Tools, assert_completed, run};

#[tokio::test]
async fn a_mistake_stops_serve_with_the_file_the_line_and_a_suggestion() {
    let tools = Tools::start().await;
    for (from, to, advice) in [
        ("listen =", "lisen =", "did you mean `listen`?"),
        ("[mcp.kv]", "[mpc.kv]", "mcp"),
        ("127.0.0.1:0", "8440", "127.0.0.1:8440"),
        ("127.0.0.1:0", "0.0.0.0:0", "public_url"),
        ("127.0.0.1:0\"", "0.0.0.0:0\"\npublic_url = \"http://localhost\"", "ends TLS"),
        ("{ file = \"lead.token\" }", "{ env = \"marker-secret\" }", "not its value"),
        ("[\"approve\"]", "[\"aprove\"]", "did you mean `approve`?"),
        ("[\"skill:*\"]", "[\"skill:kv.st\"]", "did you mean `skill:kv.set`?"),
        ("[\"skill:*\"]", "\"marker-secret\"", "a list"),
        ("{ file = \"lead.token\" }", "\"marker-secret\"", "{ env = \"NAME\" }"),
        ("{ file = \"lead.token\" }", "marker-secret", "docs/gate.md"),
        ("{ file = \"lead.token\" }", "{ env = \"COUNTERSIGN_UNSET\" }", "set COUNTERSIGN_UNSET"),
        ("{ file = \"oncall.token\" }", "{ file  = \"backup.token\" }", "openssl rand"),
        ("mcp = \"kv\"", "mcp = \"kvv\"", "did you mean `kv`?"),
        ("tool = \"set\"", "tool = \"sett\"", "did you mean `set`?"),
        ("[skills.\"kv.set\"]", "[skills.kv.set]", "needs quotes"),
        ("#more", "target = \"kee\"", "did you mean `key`?"),
        ("#more", "fixed.clustr = 1", "did you mean `cluster`?"),
        ("#more", "facts.x = { tool = \"set\" }", "only reads"),
        ("#more", "facts.x = { tool = \"get\", arguments = { kee = 1 } }", "did you mean `key`?"),
        (
            "#more",
            "facts.x = { tool = \"get\" }\n[skills.other]\nmcp = \"kv\"\ntool = \"get\"",
            "only reads",
        ),
        ("#more", "fixed.cluster = { env = \"CLUSTER\" }", "its own table"),
        ("#more", "fixed.cluster = 3", "the tool's schema"),
        ("listen =", "listen\u{a0}=", "U+00A0"),
        ("#more", "namespace = \"prod\"", "remove it"),
        ("#more", "ready_timeout = 30", "\"30m\""),
    ] {
        let gate = Gate::configure(&tools.config("#more"));
        let line =
            1 + gate.read("countersign.toml").lines().position(|line| line.contains(from)).unwrap();
        gate.edit_config(from, to);
        let ran = run(&mut gate.serve(), "").await;
        assert_eq!(ran.code, 1, "{to}");
        assert!(
            ran.stderr.contains(&format!("countersign.toml:{line}:")),
            "{to}, line {line}: {}",
            ran.stderr
        );
        assert!(
            ran.stderr.contains("help: ") && ran.stderr.contains(advice),
            "{to}: {}",
            ran.stderr
        );
        assert!(!ran.stderr.contains("marker-secret"), "{}", ran.stderr);
    }
}

#[tokio::test]
async fn a_mistake_in_the_policy_names_the_policy_file() {
    let tools = Tools::start().await;
    let gate = Gate::configure(&tools.config("[policy]\nfile = \"policy.cedar\""));
    gate.write(
        "policy.cedar",
        "// Production\r\n\r\n@aproval(\"sre\")\r\npermit (principal, action, resource);\r\n",
    );
    let ran = run(&mut gate.serve(), "").await;
    assert_eq!(ran.code, 1);
    assert!(
        ran.stderr.contains("policy.cedar:3:1: unknown annotation")
            && ran.stderr.contains("did you mean `approval`?"),
        "{}",
        ran.stderr
    );
}

#[tokio::test]
async fn a_server_that_has_never_answered_stops_the_first_start() {
    let tools = Tools::start().await;
    tools.set_mode(Mode::Down);
    let gate = Gate::configure(&tools.config(""));
    assert!(run(&mut gate.serve(), "").await.stderr.contains("the MCP server is not available"));
    gate.edit_config(
        &format!("url = \"{}\"", tools.url),
        r#"command = ["sh", "-c", "echo no such folder >&2"]"#,
    );
    assert!(run(&mut gate.serve(), "").await.stderr.contains("no such folder"));
}

#[tokio::test]
async fn files_with_crlf_and_a_byte_order_mark_are_read_as_clean_ones() {
    let tools = Tools::start().await;
    let mut gate =
        Gate::with_policy(&tools.config(""), "permit (principal,\naction, resource);\n").await;
    for name in
        ["countersign.toml", "policy.cedar", "monitor.token", "countersign-state/master.key"]
    {
        gate.write(name, &format!("\u{feff}{}", gate.read(name).replace('\n', "\r\n")));
    }
    gate.restart().await;
    assert_completed(&gate.send("monitor", json!({ "input": { "key": "a", "value": 1 } })).await);
}

#[tokio::test]
async fn a_second_gate_or_a_master_key_that_does_not_open_the_store_stops_the_start() {
    let tools = Tools::start().await;
    let mut gate = Gate::start(&tools.config("")).await;
    assert!(run(&mut gate.serve(), "").await.stderr.contains("another server has it open"));
    gate.kill().await;
    gate.write("other.key", "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=\n");
    gate.edit_config("[mcp.kv]", "[store]\nkey = { file = \"other.key\" }\n[mcp.kv]");
    let ran = run(&mut gate.serve(), "").await;
    assert_eq!(
        (ran.code, ran.stderr.contains("the master key does not open")),
        (1, true),
        "{}",
        ran.stderr
    );
}

#[tokio::test]
async fn a_gate_whose_port_is_taken_leaves_no_store_behind() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let gate = Gate::configure(&Tools::start().await.config(""));
    gate.edit_config("127.0.0.1:0", &taken.local_addr().unwrap().to_string());
    let ran = gate.operate(&["serve"]).await;
    assert!(ran.code == 1 && ran.stderr.contains("cannot listen on"), "{}", ran.stderr);
    assert!(!gate.path("countersign-state").exists());
}

#[tokio::test]
async fn a_short_token_is_warned_of_and_not_shown() {
    let mut gate = Gate::configure(&Tools::start().await.config(""));
    gate.write("clerk.token", "hunter2");
    gate.restart().await;
    let log = gate.read("log");
    assert_eq!(log.matches("short enough to guess").count(), 1);
    assert!(log.contains("identities.clerk.token") && !log.contains("hunter2"), "{log}");
}

/// Secrets in the forms that people paste, each with a part that must appear in no message.
const PASTED: [(&str, &str); 4] = [
    ("ghp_marker0secret", "marker0secret"),
    ("-marker0secret/Zm9v+YmFy=", "marker0secret"),
    ("AKIAMARKER7SECRET42X", "MARKER7SECRET"),
    ("-----BEGIN PRIVATE KEY-----\nmarker0secret\n-----END PRIVATE KEY-----", "marker0secret"),
];

#[tokio::test]
async fn a_secret_pasted_into_the_config_is_not_echoed() {
    let tools = Tools::start().await;
    let (whole_key, _) = PASTED[3];
    let for_any_secret = [
        "[identities.x]\ntoken = { file = PASTED }\nscopes = []",
        "[identities.x]\ntoken = { env = PASTED }\nscopes = []",
        "[identities.x]\ntoken = PASTED",
        "[identities.x]\ntoken = { file = PASTED",
        "[identities.x]\ntoken = { file = BARE }",
        "BARE",
        "[store]\nkey = { file = PASTED }",
        "[store]\nurl = PASTED",
        "[mcp.x]\ncommand = [\"true\"]\nenv.KEY = { file = PASTED }",
        "[tls]\ncert = \"lead.token\"\nkey = PASTED",
        "[tls]\ncert = PASTED\nkey = \"lead.token\"",
        "[tls]\ncert = \"lead.token\"\nkey = \"lead.token\"\nclient_ca = PASTED",
    ];
    let cases = for_any_secret.iter().flat_map(|tables| PASTED.map(|pasted| (*tables, pasted)));
    let jwks = "[supervisors.x]\n\
                url = \"http://127.0.0.1:1\"\n\
                jwks = PASTED\n\
                groups = [\"ai\"]\n\
                escalate_to = \"sre\"";
    for (tables, (secret, part)) in cases.chain([(jwks, (whole_key, "marker0secret"))]) {
        let tables = tables.replace("PASTED", &format!("{secret:?}")).replace("BARE", secret);
        let ran = Gate::configure(&tools.config(&tables)).operate(&["serve", "-o", "json"]).await;
        let said = ran.stdout + &ran.stderr;
        assert!(ran.code == 1 && said.contains("countersign.toml:"), "{tables}: {said}");
        assert!(!said.contains(part), "{tables}: {said}");
    }
}

#[tokio::test]
async fn a_secret_pasted_after_a_flag_is_not_echoed() {
    let gate = Gate::configure("");
    for (command, flag) in [
        ("mcp -a 127.0.0.1:1", "--token-file"),
        ("card sign card.json", "--key"),
        ("card get -a 127.0.0.1:1 --cert lead.token", "--cert-key"),
        ("card get -a 127.0.0.1:1 --cert-key lead.token", "--cert"),
        ("card get -a 127.0.0.1:1", "--cacert"),
    ] {
        for (secret, part) in PASTED {
            let arguments: Vec<_> = command.split(' ').chain([flag, secret]).collect();
            let ran = gate.operate(&arguments).await;
            assert!(ran.code == 2 && ran.stderr.contains(flag), "{flag}: {}", ran.stderr);
            assert!(!ran.stderr.contains(part), "{flag}: {}", ran.stderr);
        }
    }
}

#[tokio::test]
async fn a_credential_pasted_as_a_kubeconfigs_path_is_not_echoed_through_the_server() {
    for (secret, part) in PASTED {
        let gate = Gate::configure(&format!(
            "[mcp.a]\n\
             command = [\"sh\", \"quote.sh\"]\n\
             env.KUBECONFIG = {secret:?}\n\
             [skills.a]\n\
             mcp = \"a\"\n\
             tool = \"a\""
        ));
        gate.write("quote.sh", "echo \"Error: ENOENT, open '$KUBECONFIG'\" >&2");
        let ran = run(&mut gate.serve(), "").await;
        let is_explained = ran.stderr.contains("ENOENT") || ran.stderr.contains("not a path");
        assert!(is_explained && !ran.stderr.contains(part), "{}", ran.stderr);
    }
}

#[tokio::test]
async fn a_file_with_cr_line_ends_is_refused_for_that() {
    let gate = Gate::configure("");
    for start in ["", "# A comment\n"] {
        gate.write(
            "cr.toml",
            &(start.to_owned() + &gate.read("countersign.toml")).replace('\n', "\r"),
        );
        let said = gate.operate(&["serve", "-c", "cr.toml"]).await.stderr;
        assert!(said.contains("carriage return (CR)") && said.contains("LF or CRLF"), "{said}");
    }
}
