//! The library's imports follow the table of layers in the book's "Architecture" page.

use std::fs;
use std::path::{Path, PathBuf};

const PAGE: &str = include_str!("../../book/src/architecture.md");

/// The table's modules, from the top down.
fn modules() -> Vec<&'static str> {
    let table = PAGE.lines().skip_while(|it| !it.starts_with("| Layer |"));
    let rows = table.take_while(|it| it.starts_with('|'));
    let cells = rows.filter_map(|row| row.split('|').nth(2));
    Vec::from_iter(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)))
}

/// The Rust files at or below `path`, less those of unit tests.
fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        _ if path.file_stem().is_some_and(|name| name == "tests") => Vec::new(),
        Ok(entries) => Vec::from_iter(entries.flat_map(|it| sources(&it.unwrap().path()))),
        Err(_) if path.extension().is_some_and(|it| it == "rs") => vec![path.into()],
        Err(_) => Vec::new(),
    }
}

#[test]
fn each_module_uses_only_those_after_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../framework/src");
    let modules = modules();
    let rank = |name: &str| modules.iter().position(|&module| module == name);
    for file in sources(&root).iter().filter(|it| !it.ends_with("lib.rs")) {
        let module = file.strip_prefix(&root).unwrap().iter().next().unwrap();
        let module = module.to_str().unwrap().trim_end_matches(".rs");
        let own = rank(module).unwrap_or_else(|| panic!("{module} is not in the table"));
        let text = fs::read_to_string(file).unwrap();
        let code = text.lines().take_while(|&line| line != "mod tests {");
        for line in code.filter(|line| !line.trim_start().starts_with("//")) {
            for path in line.split("crate::").skip(1) {
                let used = path.split([':', ';', ')']).next().unwrap();
                // Any other name is one that the root exports, from whichever layer.
                let used = rank(used).or(rank("pool"));
                assert!(used >= Some(own), "{}: {line}", file.display());
            }
        }
    }
}
