//! Runs the simulator on fixed seeds.

use std::process::Command;

use serde_json::{Value, json};

fn simulate(seed: u64, faults: u64) -> Value {
    let output = Command::new(env!("CARGO_BIN_EXE_countersign-simulator"))
        .args(["--seed", &seed.to_string(), "--faults", &faults.to_string(), "-o", "json"])
        .output()
        .unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["violations"], json!([]), "{report:#}");
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    assert_eq!(report["faults"], faults);
    report
}

#[test]
fn a_seed_gives_the_same_run_each_time_and_another_seed_does_not() {
    let [first, again, other] = [1, 1, 2].map(|seed| simulate(seed, 2000));
    assert_eq!(first, again);
    assert_ne!(first["trace"], other["trace"]);
    for way in ["approved-by-people", "approved-by-supervisor", "served-by-grant"] {
        let count = |report: &Value| report["paths"][format!("call-{way}")].as_u64().unwrap();
        assert!(count(&first) + count(&other) > 0, "no call was {way}");
    }
}
