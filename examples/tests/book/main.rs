//! The manual's Rust code compiles, because each block is a copy of a piece of an example or of `snippets.rs`.
//!
//! The pages hold the code itself, and not mdBook's includes, so that they can be read without being built.

mod snippets;

use std::fs;
use std::path::Path;

/// The name and the text of each file in `folder` that has this extension.
fn files(folder: &str, extension: &str) -> Vec<(String, String)> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.extension().is_some_and(|it| it == extension))
        .map(|path| {
            (
                path.display().to_string(),
                fs::read_to_string(path).unwrap(),
            )
        })
        .collect()
}

fn without_spaces(code: &str) -> String {
    code.split_whitespace().collect()
}

#[test]
fn every_rust_block_of_the_manual_is_a_piece_of_compiled_code() {
    let sources = [files("examples", "rs"), files("tests/book", "rs")].concat();
    let compiled = String::from_iter(sources.iter().map(|(_, code)| without_spaces(code)));
    let mut blocks = 0;
    for (page, text) in files("../book/src", "md") {
        for block in text.split("```rust").skip(1) {
            let (_, block) = block.split_once('\n').unwrap();
            let (code, _) = block.split_once("```").unwrap();
            let is_compiled = compiled.contains(&without_spaces(code));
            assert!(
                is_compiled,
                "{page} has code that is in no example:\n{code}"
            );
            blocks += 1;
        }
    }
    assert!(blocks > 0);
}
