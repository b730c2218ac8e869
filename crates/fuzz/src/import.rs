//! The values in a chat client's list of servers. Their parsers are the binary's, which has no
//! library to link, so their files are compiled here again.

#[path = "../../cli/src/commands/init/import/sensitivity.rs"]
mod sensitivity;
#[path = "../../cli/src/commands/init/import/variables.rs"]
mod variables;

use self::variables::Filled;

pub fn run(name: &str, value: &str) {
    sensitivity::is_secret_url(value);
    sensitivity::is_secret_setting(name, value);
    sensitivity::is_secret_argument(name, value);
    match variables::fill(value, "/project".as_ref()) {
        Ok(Filled::Variable(name)) => {
            assert!(name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
        }
        Ok(Filled::Text { text, has_secret }) => {
            assert!(value.contains("${") || text == value && !has_secret);
        }
        Err(_) => assert!(value.contains("${")),
    }
}
