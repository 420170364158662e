//! Each usual mistake gets its error at the user's own token.
//!
//! After a deliberate change, `TRYBUILD=overwrite cargo test --workspace --test ui` records the new output.

use std::fs;
use std::path::Path;

#[test]
fn mistakes_are_reported_at_the_users_own_tokens() {
    skip_c_libraries();
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}

/// trybuild checks the cases in a target folder of its own and never links them. An empty table for a
/// `links` name tells Cargo not to run that build script there, which saves compiling librdkafka again.
fn skip_c_libraries() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("tests/trybuild/.cargo");
    let table = |library| format!("[target.\"{}\".{library}]\n", target_tuple::TARGET);
    fs::create_dir_all(&folder).unwrap();
    let config = ["rdkafka", "z", "zstd"].map(table).concat();
    fs::write(folder.join("config.toml"), config).unwrap();
}
