//! A bar, and lines that stay, on standard error.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

#[derive(Clone)]
pub struct Progress(pub ProgressBar);

impl Progress {
    pub fn new(turns: usize) -> Self {
        let template = "{spinner} {elapsed_precise} {bar:24} {pos}/{len} {wide_msg}";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::new(turns as u64).with_style(style);
        bar.enable_steady_tick(Duration::from_millis(500));
        Self(bar)
    }

    /// Prints a line, also where there is no terminal to show the bar.
    pub fn say(&self, line: &str) {
        // Read first: the bar is locked while it is suspended.
        let (seconds, done) = (self.0.elapsed().as_secs(), self.0.position());
        let turns = self.0.length().unwrap_or_default();
        self.0
            .suspend(|| eprintln!("[{seconds:4}s {done}/{turns}] {line}"));
    }
}
