//! libFuzzer's entry point. `FUZZ_TARGET` names the target.
#![no_main]

use std::sync::LazyLock;

use countersign_fuzz::TARGETS;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let target = TARGETS.iter().find(|(listed, _)| *listed == name);
    target.expect("FUZZ_TARGET names a target").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
