//! What `check` and `doctor` found.

use serde::Serialize;

use super::Fields;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Pass,
    /// It could not be tried.
    Skip,
    /// It works, but a SHOULD is broken or something may go wrong.
    Warn,
    /// A MUST is broken, or it does not work.
    Fail,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: String,
    /// The section of the A2A specification.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub section: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub interface: String,
    pub result: Level,
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub help: String,
}

impl Finding {
    pub fn new(check: &str, result: Level, message: impl ToString) -> Self {
        let (check, message) = (check.into(), message.to_string());
        Self { check, section: "", interface: String::new(), result, message, help: String::new() }
    }
}

#[derive(Default, Serialize)]
pub struct Findings {
    pub failures: usize,
    findings: Vec<Finding>,
}

impl Findings {
    pub fn push(&mut self, finding: Finding) {
        self.failures += usize::from(finding.result == Level::Fail);
        self.findings.push(finding);
    }

    pub fn describe(&self) -> Fields {
        let mut fields = Fields::default();
        for Finding { check, section, interface, result, message, help } in &self.findings {
            let on = if interface.is_empty() { String::new() } else { format!(" on {interface}") };
            let of =
                if section.is_empty() { String::new() } else { format!(" (section {section})") };
            fields
                .field(&format!("{result:?}"), format!("{check}{on}{of}: {message}"))
                .field("  help", help);
        }
        fields.gap().field("Failures", self.failures);
        fields
    }
}
