//! The files that a run leaves: its results, a Markdown page and charts.

mod charts;
mod draw;
mod json;
mod markdown;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::results::{Entry, Results};
use crate::workload::Variant;

pub struct Outputs {
    pub folder: PathBuf,
    pub json: Option<PathBuf>,
}

impl Outputs {
    /// Writes every file, the results first since the rest can be made from them. Gives the page.
    pub fn write(&self, variants: &[Variant], results: &Results) -> Result<String> {
        let pictures = self.folder.join("charts");
        std::fs::create_dir_all(&pictures).with_context(|| cannot_write(&pictures))?;
        write(
            &self.folder.join("results.json"),
            &serde_json::to_string(results)?,
        )?;
        if let Some(path) = &self.json {
            write(path, &format!("{:#}\n", json::list(variants, results)))?;
        }
        let charts = charts::all(variants, results);
        let page = markdown::page(variants, results, &charts);
        write(&self.folder.join("report.md"), &page)?;
        for chart in &charts {
            write(
                &pictures.join(format!("{}.svg", chart.name)),
                &draw::svg(chart)?,
            )?;
        }
        Ok(page)
    }
}

fn write(path: &Path, text: &str) -> Result<()> {
    std::fs::write(path, text).with_context(|| cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn measured(variant: &Variant, results: &Results) -> impl Iterator<Item = Entry> {
    variant
        .entries()
        .filter(|&entry| results.is_measured(entry))
}
