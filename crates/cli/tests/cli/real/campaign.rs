//! A short fault campaign on each store. `docs/faults.md` describes the long one.

use countersign_campaign::{LOST_INTENT, Settings, Store, run};

use crate::support::PROGRAM;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs real parts"]
async fn faults_lose_nothing_and_repeat_nothing_on_either_store() {
    for (store, faults) in [(Store::Sqlite, 15), (Store::Postgres, 60)] {
        let report = run(Settings {
            program: PROGRAM.into(),
            store,
            faults,
            tasks: 200,
            clients: 16,
            seed: 7,
        })
        .await
        .unwrap();
        assert!(report.violations.is_empty(), "{report:#?}");
        assert_eq!(report.faults.contains_key(LOST_INTENT), store == Store::Postgres);
    }
}
