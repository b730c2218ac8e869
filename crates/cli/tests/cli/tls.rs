use rcgen::CertifiedKey;
use tokio::process::Command;

use crate::support::{Gate, PROGRAM, Tools, eventually, run, token};

fn make_certificate(gate: &Gate, name: &str) {
    let CertifiedKey { cert, signing_key } =
        rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    gate.write(&format!("{name}.crt"), &cert.pem());
    gate.write(&format!("{name}.key"), &signing_key.serialize_pem());
}

fn install(gate: &Gate, name: &str, kind: &str) {
    gate.write(&format!("served.{kind}"), &gate.read(&format!("{name}.{kind}")));
}

/// The exit code of a send by a client that trusts only this certificate.
async fn send(gate: &Gate, trusted: &str, transport: &str) -> i32 {
    let mut command = Command::new(PROGRAM);
    command.args([
        "send",
        "hello",
        "--transport",
        transport,
        "--bearer",
        &token("monitor"),
        "-a",
        &gate.url.replace("http:", "https:"),
    ]);
    run(command.env("SSL_CERT_FILE", gate.path(format!("{trusted}.crt"))).env("NO_PROXY", "*"), "")
        .await
        .code
}

#[tokio::test]
async fn every_binding_is_served_over_tls_and_a_renewed_certificate_is_taken_up() {
    let tools = Tools::start().await;
    let mut gate =
        Gate::configure(&tools.config("[tls]\ncert = \"served.crt\"\nkey = \"served.key\""));
    make_certificate(&gate, "old");
    make_certificate(&gate, "new");
    install(&gate, "old", "crt");
    install(&gate, "new", "key");
    let refusal = run(&mut gate.serve(), "").await.stderr;
    assert!(
        refusal.contains("countersign.toml:") && refusal.contains("not the certificate's key"),
        "{refusal}"
    );

    install(&gate, "old", "key");
    gate.restart().await;
    for transport in ["jsonrpc", "rest", "grpc"] {
        assert_eq!(send(&gate, "old", transport).await, 0, "{transport}");
    }
    assert_eq!(send(&gate, "new", "jsonrpc").await, 3);
    assert_eq!(gate.command("monitor", &["send", "in the clear"], "").await.code, 3);

    install(&gate, "new", "crt");
    eventually("half a renewal is noticed", async || {
        gate.read("log").contains("the last good ones stay")
    })
    .await;
    assert_eq!(send(&gate, "old", "jsonrpc").await, 0);
    install(&gate, "new", "key");
    eventually("the new certificate is served", async || send(&gate, "new", "jsonrpc").await == 0)
        .await;
}
