//! Which of a client's values may be secrets. No I/O.
//!
//! A mistake one way writes a secret into the config. A mistake the other way is not free either:
//! the gate redacts every secret from results, and would strike a path from each listing.

use url::Url;

const SECRET_WORDS: [&str; 12] = [
    "key",
    "token",
    "secret",
    "pass",
    "pwd",
    "auth",
    "credential",
    "cookie",
    "session",
    "private",
    "dsn",
    "bearer",
];

fn names_a_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
        || name.split(['_', '-']).any(|word| word == "pat")
}

/// Whether it has a long run of letters and digits that is no word, as a key does.
fn has_random_part(text: &str) -> bool {
    let is_random = |run: &str| {
        let count = |is_wanted: fn(&u8) -> bool| run.bytes().filter(is_wanted).count();
        let (digits, capitals) = (count(u8::is_ascii_digit), count(u8::is_ascii_uppercase));
        run.len() >= 12 && (digits >= 2 || capitals >= 4 && capitals < run.len())
    };
    text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random)
}

fn is_path(text: &str) -> bool {
    ["/", "./", "../", "~/"].iter().any(|start| text.starts_with(start))
        && !text.contains(['+', '='])
        || text.get(1..3) == Some(":\\")
}

/// Whether a URL has a password, a query, or a key in its path.
pub fn is_secret_url(text: &str) -> bool {
    Url::parse(text).is_ok_and(|url| {
        let is_long = |step: &str| step.len() >= 20 && step.contains(|c: char| c.is_ascii_digit());
        let has_key = has_random_part(url.path()) || url.path().split('/').any(is_long);
        url.has_host()
            && (!url.username().is_empty()
                || url.password().is_some()
                || url.query().is_some()
                || has_key)
    })
}

/// For a variable or a header. It is a secret unless both its name and its value are plainly not.
pub fn is_secret_setting(name: &str, value: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphabetic() || " ,./_-".contains(c);
    let is_words = value.chars().filter(|c| !is_word(*c)).count() <= 5
        && value.len() <= 32
        && !value.contains([':', '@', '='])
        && !has_random_part(value);
    let is_url = value.contains("://") && Url::parse(value).is_ok() && !is_secret_url(value);
    !value.trim().is_empty() && (names_a_secret(name) || !(is_path(value) || is_url || is_words))
}

/// For a command's argument, given the one before it. It is plain unless something marks it.
pub fn is_secret_argument(previous: &str, argument: &str) -> bool {
    let follows_flag =
        previous.starts_with('-') && !previous.contains('=') && names_a_secret(previous);
    // As in `--token=…`, `API_KEY=…`, `Authorization: …`, or JSON that has such a member.
    let has_named_value = argument
        .match_indices(['=', ':'])
        .filter(|(at, _)| !argument[*at..].starts_with("://") && at + 1 < argument.len())
        .any(|(at, _)| {
            argument[..at].rsplit([' ', ',', ';', '/', '{']).next().is_some_and(names_a_secret)
        });
    let value = argument
        .split_once('=')
        .filter(|(name, _)| !name.contains("://"))
        .map_or(argument, |(_, value)| value);
    !is_path(argument)
        && !argument.trim().is_empty()
        && (follows_flag && !argument.starts_with('-')
            || has_named_value
            || is_secret_url(value)
            || !is_path(value) && !value.contains("@sha256:") && has_random_part(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_a_secret_unless_it_is_plainly_not() {
        for (name, value, expected) in [
            ("DB_PASSWORD", "tiger", true),
            ("GITHUB_PAT", "abc", true),
            ("DATABASE_URL", "postgres://ann:tiger@db/shop", true),
            ("LICENSE", "9f8e7d6c5b4a39281706", true),
            ("X", "/wJalr+XUtnFEMI/K7MDENG=", true),
            ("MEMORY_FILE_PATH", "/home/ann/memory.jsonl", false),
            ("AWS_REGION", "eu-west-1", false),
            ("API_URL", "https://api.example.com/v2", false),
            ("API_KEY", "", false),
        ] {
            assert_eq!(is_secret_setting(name, value), expected, "{name}");
        }
    }

    #[test]
    fn an_argument_is_a_secret_if_anything_marks_it() {
        for (previous, argument, expected) in [
            ("--api-key", "tiger", true),
            ("", "--token=tiger", true),
            ("-e", "SLACK_TOKEN=tiger", true),
            ("--header", "Authorization: Bearer tiger", true),
            ("--config", r#"{"apiKey":"tiger"}"#, true),
            ("", "postgresql://ann:tiger@db/shop", true),
            ("", "--db=postgresql://ann:tiger@db/shop", true),
            ("", "sk_live_4eC39HqLyjWDarjtT1zdp7dc", true),
            ("-e", "GITHUB_PERSONAL_ACCESS_TOKEN", false),
            ("-y", "@modelcontextprotocol/server-filesystem@2026.8.31", false),
            ("--key-file", "/etc/keys/a.pem", false),
            ("--no-auth", "--verbose", false),
            ("", "https://auth.example.com/mcp", false),
        ] {
            assert_eq!(is_secret_argument(previous, argument), expected, "{argument}");
        }
    }
}
