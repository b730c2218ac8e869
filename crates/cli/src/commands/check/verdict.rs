//! The verdict of one check, and the results of them all.

use countersign_client::ClientError;

use crate::print::findings::{Finding, Findings, Level};

/// Why a check did not pass.
pub struct NotPassed(Level, String);

/// A pass has a message. Anything else is an `Err`, so that `?` ends the check.
pub type Verdict<T = String> = Result<T, NotPassed>;

pub fn fail<T>(why: impl ToString) -> Verdict<T> {
    Err(NotPassed(Level::Fail, why.to_string()))
}

pub fn warn<T>(why: impl ToString) -> Verdict<T> {
    Err(NotPassed(Level::Warn, why.to_string()))
}

pub fn skip<T>(why: impl ToString) -> Verdict<T> {
    Err(NotPassed(Level::Skip, why.to_string()))
}

impl From<ClientError> for NotPassed {
    fn from(error: ClientError) -> Self {
        Self(Level::Fail, error.to_string())
    }
}

#[derive(Default)]
pub struct Results(pub Findings);

impl Results {
    pub fn add(&mut self, interface: &str, check: &str, section: &'static str, verdict: Verdict) {
        let (result, message) = match verdict {
            Ok(message) => (Level::Pass, message),
            Err(NotPassed(level, message)) => (level, message),
        };
        self.0.push(Finding {
            section,
            interface: interface.into(),
            ..Finding::new(check, result, message)
        });
    }
}
