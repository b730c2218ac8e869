//! What is particular to PostgreSQL: migrations by several replicas, leases and TLS.

use std::time::Duration;

use countersign_campaign::Postgres as Server;
use countersign_engine::store::{Lease, StoreError, TaskWrite, UnownedTurn};
use countersign_engine::transition::Command;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use crate::support::{connect, next, opening, replica};

/// Holds the advisory lock of migrations. The future releases it once `waiters` are waiting for it.
async fn hold_migration_lock(url: &str, waiters: i64) -> impl Future<Output = ()> {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client.batch_execute("SELECT pg_advisory_lock(x'4353474e'::bigint)").await.unwrap();
    async move {
        let sql = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted";
        let all_wait = async {
            while client.query_one(sql, &[]).await.unwrap().get::<_, i64>(0) < waiters {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(Duration::from_secs(90), all_wait).await.expect("every replica waits for the lock");
        client.batch_execute("SELECT pg_advisory_unlock_all()").await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn replicas_that_start_together_migrate_once_and_a_newer_format_is_refused_untouched() {
    let server = Server::start().await.unwrap();
    let url = server.url();
    // All four find the database empty before any of them may migrate it.
    let release = hold_migration_lock(&url, 4).await;
    let (running, ..) =
        tokio::join!(replica(&url), replica(&url), replica(&url), replica(&url), release);
    server.sql("UPDATE countersign_format SET version = 99").unwrap();
    let before = server.dump().unwrap();
    assert!(connect(&url).await.unwrap_err().to_string().contains("upgrade the program"));
    let refusal = running.commit(&opening("a", "ann", 1)).await.unwrap_err();
    assert!(refusal.to_string().contains("upgrade this replica"));
    assert!(
        running.replica().unwrap().renew().await.is_err(),
        "its lease must run out, so that others take its turns"
    );
    assert_eq!(server.dump().unwrap(), before);
}

/// The test edits the leases' times in the database, so that it need not wait for one to run out.
#[tokio::test]
#[ignore = "needs real parts"]
async fn a_replica_whose_lease_has_run_out_writes_nothing_and_loses_its_turns_and_claims() {
    let server = Server::start().await.unwrap();
    let (one, other) = (replica(&server.url()).await, replica(&server.url()).await);
    let (frozen, awake) = (one.replica().unwrap(), other.replica().unwrap());
    tokio::try_join!(frozen.renew(), awake.renew()).unwrap();
    let opened = TaskWrite { lease: Lease::Unbroken(frozen.term()), ..opening("a", "ann", 1) };
    one.commit(&opened).await.unwrap();
    assert_eq!(
        (frozen.claim("work").await, awake.claim("work").await, other.unowned_turns().await),
        (Ok(true), Ok(false), Ok(vec![]))
    );

    server.sql("UPDATE countersign_replicas SET expires = now()").unwrap();
    awake.renew().await.unwrap();
    let write = |lease| TaskWrite { lease, ..next(&opened, Command::Tick) };
    assert_eq!(one.commit(&write(Lease::Live)).await, Err(StoreError::LeaseLapsed));
    assert_eq!(
        other.unowned_turns().await,
        Ok(vec![]),
        "after an outage, the others get time to come back"
    );
    server.sql("UPDATE countersign_replicas SET since = now() - interval '1 hour'").unwrap();
    assert_eq!(
        (other.unowned_turns().await, awake.claim("work").await),
        (Ok(vec![UnownedTurn { task_id: "a".into(), epoch: 1 }]), Ok(true))
    );

    frozen.renew().await.unwrap();
    assert_eq!(
        one.commit(&write(opened.lease)).await,
        Err(StoreError::LeaseLapsed),
        "an intent needs an unbroken lease"
    );
    one.commit(&write(Lease::Live)).await.unwrap();
    assert_eq!(other.unowned_turns().await, Ok(vec![]));
    frozen.leave().await.unwrap();
    assert_eq!(other.unowned_turns().await.unwrap().len(), 1);
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn each_sslmode_checks_what_libpq_does() {
    let mut server = Server::start().await.unwrap();
    let folder = TempDir::new().unwrap();
    let [own, other] = ["own", "other"].map(|name| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, name);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        std::fs::write(folder.path().join(name), authority.pem()).unwrap();
        (authority, format!("&sslrootcert={}", folder.path().join(name).display()))
    });
    let url = server.url();
    let opens = async |host: &str, mode: &str, roots: &str| {
        connect(&format!("{}?sslmode={mode}{roots}", url.replace("127.0.0.1", host))).await.is_ok()
    };
    assert_eq!(
        [opens("127.0.0.1", "prefer", "").await, opens("127.0.0.1", "require", "").await],
        [true, false]
    );

    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new(["localhost".into()]).unwrap();
    server.write("server.crt", &params.signed_by(&key, &own.0).unwrap().pem()).unwrap();
    server.write("server.key", &key.serialize_pem()).unwrap();
    server.write("postgresql.auto.conf", "ssl = on").unwrap();
    server.write("pg_hba.conf", "hostssl all all 127.0.0.1/32 trust").unwrap();
    server.crash().unwrap();
    server.resume().await.unwrap();
    for (host, mode, roots, expected) in [
        ("127.0.0.1", "disable", "", false),
        ("127.0.0.1", "allow", "", true),
        ("127.0.0.1", "prefer", "", true),
        ("127.0.0.1", "require", "", true),
        ("127.0.0.1", "require", &other.1, false),
        ("127.0.0.1", "verify-ca", &own.1, true),
        ("127.0.0.1", "verify-ca", &other.1, false),
        ("127.0.0.1", "verify-full", &own.1, false),
        ("localhost", "verify-full", &own.1, true),
        ("localhost", "verify-full", "", false),
    ] {
        assert_eq!(opens(host, mode, roots).await, expected, "{mode} to {host} with {roots:?}");
    }
}

#[tokio::test]
async fn a_bad_url_is_explained_and_never_quoted() {
    for (url, expected) in [
        ("mysql://u:marker@h/d", "postgres://"),
        ("postgres://u:marker@h/d?sslmode=yes", "sslmode"),
        ("postgres://u:marker@h/d?marker=1", "parameters"),
    ] {
        let error = connect(url).await.unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("marker"), "{error}");
    }
}
