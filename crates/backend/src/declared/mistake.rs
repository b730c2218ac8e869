//! What is wrong with a tool's table.

#[derive(Debug)]
pub struct Mistake {
    /// The path of the key at fault, within that table.
    pub key: Vec<String>,
    pub problem: String,
    pub advice: String,
}

impl Mistake {
    pub(crate) fn new(key: &[&str], problem: impl Into<String>, advice: impl Into<String>) -> Self {
        let key = key.iter().map(|&name| name.into()).collect();
        Self { key, problem: problem.into(), advice: advice.into() }
    }
}
