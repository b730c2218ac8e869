//! A progress bar for a command that reads the whole store.

use indicatif::ProgressStyle;

const STEPS: u64 = 1000;

/// Draws on stderr, and only if that is a terminal. It is cleared when it is dropped.
pub struct ProgressBar(indicatif::ProgressBar);

impl ProgressBar {
    pub fn new(doing: &'static str) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%");
        let bar = indicatif::ProgressBar::new(STEPS).with_message(doing);
        Self(bar.with_style(style.expect("a valid template")))
    }

    /// `share` is from 0 to 1.
    pub fn show(&self, share: f64) {
        self.0.set_position((share * STEPS as f64) as u64);
    }
}

impl Drop for ProgressBar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
