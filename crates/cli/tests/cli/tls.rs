use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CertifiedKey, DnType, IsCa, KeyPair,
    SanType, generate_simple_self_signed,
};
use tokio::process::Command;

use crate::support::{Gate, PROGRAM, Tools, eventually, run, token};

fn make_certificate(gate: &Gate, name: &str) {
    let CertifiedKey { cert, signing_key } =
        generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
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
    for (scheme, hint) in [("http:", "https://"), ("https:", "--cacert")] {
        let ran = gate.operate(&["card", "get", "-a", &gate.url.replace("http:", scheme)]).await;
        assert!(ran.code == 3 && ran.stderr.contains(hint), "{}", ran.stderr);
    }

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

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

#[tokio::test]
async fn a_client_certificate_names_its_caller_by_dns_name_or_spiffe_id_on_every_binding_and_route()
{
    let tools = Tools::start().await;
    let mut gate = Gate::configure(
        &tools.config("[tls]\ncert = \"served.crt\"\nkey = \"served.key\"\nclient_ca = \"ca.crt\""),
    );
    let (ours, theirs) = (authority("ours"), authority("theirs"));
    let dns = |name: &str| SanType::DnsName(name.try_into().unwrap());
    for (file, name, issuer) in [
        ("monitor", SanType::URI("spiffe://example.org/monitor".try_into().unwrap()), &ours),
        ("oncall", dns("oncall.example.org"), &ours),
        ("unknown", dns("unknown.example.org"), &ours),
        ("forged", dns("oncall.example.org"), &theirs),
    ] {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.subject_alt_names = vec![name];
        gate.write(&format!("{file}.crt"), &params.signed_by(&key, issuer).unwrap().pem());
        gate.write(
            &format!("{file}.key"),
            &format!("\u{feff}{}", key.serialize_pem().replace('\n', "\r\n")),
        );
    }
    make_certificate(&gate, "served");
    gate.write("ca.crt", &ours.pem());
    gate.add_to_identity("monitor", "certificate = \"spiffe://example.org/monitor\"");
    gate.add_to_identity("oncall", "certificate = \"oncall.example.org\"");
    gate.restart().await;

    let url = gate.url.replace("http:", "https:");
    let call = async |who: &str, arguments: &[&str]| {
        let (cert, key) = (format!("{who}.crt"), format!("{who}.key"));
        gate.operate(
            &[
                arguments,
                &[
                    "-a",
                    &url,
                    "--cacert",
                    "served.crt",
                    "--cert",
                    &cert,
                    "--cert-key",
                    &key,
                    "-o",
                    "json",
                ],
            ]
            .concat(),
        )
        .await
    };
    for transport in ["jsonrpc", "rest", "grpc"] {
        let send =
            ["send", "--transport", transport, "--data", &Tools::request("a", 1).to_string()];
        assert_eq!(
            call("monitor", &send).await.json()["task"]["status"]["state"],
            "TASK_STATE_AUTH_REQUIRED",
            "{transport}"
        );
        assert_eq!(
            [call("unknown", &send).await.code, call("forged", &send).await.code],
            [4, 3],
            "{transport}"
        );
    }
    let inbox = call("oncall", &["approvals", "list"]).await.json();
    assert_eq!(
        inbox["approvals"]
            .as_array()
            .unwrap()
            .iter()
            .map(|request| &request["requester"])
            .collect::<Vec<_>>(),
        ["monitor"; 3]
    );
}
