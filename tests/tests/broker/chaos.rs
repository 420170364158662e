//! The shortest run of the `chaos` program, which still has every kind of fault.

use std::process::Command;

use anyhow::Result;
use highmark_tests::{report_kip_848_omitted, supports_kip_848};

#[test]
fn the_promises_hold_in_every_mode_and_protocol_through_real_faults() -> Result<()> {
    if !supports_kip_848() {
        report_kip_848_omitted();
    }
    let output = Command::new(env!("CARGO_BIN_EXE_chaos"))
        .args("--seconds 0 --seed 1 --rate 50 --workers 2".split(' '))
        .output()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let verdict = printed.lines().last().unwrap_or_default();
    assert!(
        output.status.success() && verdict.starts_with("PASS"),
        "{printed}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    // Without these, the faults would have touched no work.
    for nothing in [" 0 partitions handed", " 0 forfeited", " 0 allowed repeats"] {
        assert!(!verdict.contains(nothing), "{verdict}");
    }
    Ok(())
}
