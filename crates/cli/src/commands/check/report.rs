//! What `check` found.

use serde::Serialize;

use crate::print::Fields;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Pass,
    /// It could not be tried.
    Skip,
    /// A SHOULD is broken.
    Warn,
    /// A MUST is broken.
    Fail,
}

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

#[derive(Serialize)]
pub struct Finding {
    check: &'static str,
    /// The section of the A2A specification.
    section: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    interface: String,
    result: Level,
    message: String,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub failures: usize,
    findings: Vec<Finding>,
}

impl Report {
    pub fn add(
        &mut self,
        interface: &str,
        check: &'static str,
        section: &'static str,
        verdict: Verdict,
    ) {
        let Miss(result, message) =
            verdict.map_or_else(|miss| miss, |message| Miss(Level::Pass, message));
        self.failures += usize::from(result == Level::Fail);
        self.findings.push(Finding {
            check,
            section,
            interface: interface.into(),
            result,
            message,
        });
    }

    pub fn describe(&self) -> Fields {
        let mut fields = Fields::default();
        for Finding { check, section, interface, result, message } in &self.findings {
            let on = if interface.is_empty() { String::new() } else { format!(" on {interface}") };
            fields.field(
                &format!("{result:?}"),
                format!("{check}{on} (section {section}): {message}"),
            );
        }
        fields.gap().field("Failures", self.failures);
        fields
    }
}
