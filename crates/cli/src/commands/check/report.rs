//! What `check` found.

use crate::print::findings::{Finding, Findings, Level};

/// Why a check did not pass.
pub struct Miss(Level, String);

pub type Verdict<T = String> = Result<T, Miss>;

pub fn fail<T>(why: impl ToString) -> Verdict<T> {
    Err(Miss(Level::Fail, why.to_string()))
}

pub fn warn<T>(why: impl ToString) -> Verdict<T> {
    Err(Miss(Level::Warn, why.to_string()))
}

pub fn skip<T>(why: impl ToString) -> Verdict<T> {
    Err(Miss(Level::Skip, why.to_string()))
}

impl From<countersign_client::ClientError> for Miss {
    fn from(error: countersign_client::ClientError) -> Self {
        Self(Level::Fail, error.to_string())
    }
}

#[derive(Default)]
pub struct Report(pub Findings);

impl Report {
    pub fn add(&mut self, interface: &str, check: &str, section: &'static str, verdict: Verdict) {
        let Miss(result, message) =
            verdict.map_or_else(|miss| miss, |message| Miss(Level::Pass, message));
        self.0.push(Finding {
            section,
            interface: interface.into(),
            ..Finding::new(check, result, message)
        });
    }
}
