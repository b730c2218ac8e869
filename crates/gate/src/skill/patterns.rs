//! The operator's `read_only` and `hide` lists. No I/O.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use url::Url;
use wildmatch::WildMatchPattern;

/// Names, in which `*` stands for any text. `?` stands for itself, since URIs have it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Patterns(Vec<WildMatchPattern<'*', '\0'>>);

impl Patterns {
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a String>) -> Self {
        Self(patterns.into_iter().map(|pattern| WildMatchPattern::new(pattern)).collect())
    }

    pub fn cover(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(name))
    }

    /// Whether one of them is exactly this name.
    pub fn name(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.pattern_chars().iter().copied().eq(name.chars()))
    }

    /// Whether they cover a URI or a name, as it is written or as a server may decode it.
    pub fn hide(&self, target: &str) -> bool {
        self.cover(target) || self.cover(&decoded(target))
    }

    /// Whether they could cover some URI that this template stands for, judged by how each begins.
    pub fn may_hide_any_of(&self, template: &str) -> bool {
        let fixed = template.split('{').next().unwrap_or_default();
        self.0.iter().any(|pattern| {
            let start = pattern.pattern_chars().iter().take_while(|c| **c != '*');
            start.zip(fixed.chars()).all(|(ours, theirs)| *ours == theirs)
        })
    }
}

fn decoded(uri: &str) -> Cow<'_, str> {
    percent_decode_str(uri).decode_utf8_lossy()
}

/// Refuses a URI that a server would take for another, such as one with `..` in its path. It would
/// otherwise slip past `hide`, and past a rule about the resource that it leads to.
pub(super) fn check_normal_form(target: &str) -> Result<(), String> {
    let Some(normal) = Url::parse(target).ok().filter(|_| target.contains(":/")) else {
        return Ok(());
    };
    let (written, normal) = (decoded(target), decoded(normal.as_str()));
    let climbs = written.split(['/', '\\']).any(|step| step == "..");
    if climbs || written.trim_end_matches('/') != normal.trim_end_matches('/') {
        return Err("the URI is not in its normal form; write it as the server lists it".into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_star_is_special() {
        let patterns = Patterns::new(&["read_*".into(), "a?c".into()]);
        let covered =
            ["read_", "read_file", "unread_file", "a?c", "abc"].map(|one| patterns.cover(one));
        assert_eq!(covered, [true, true, false, true, false]);
    }

    #[test]
    fn no_other_spelling_reaches_a_hidden_resource() {
        let hidden = Patterns::new(&["file:///keys/*".into()]);
        let is_let_through = |uri| !hidden.hide(uri) && check_normal_form(uri).is_ok();
        for uri in [
            "file:///keys/a",
            "file:///%6beys/a",
            "file:///site/../keys/a",
            "file:///site/%2e%2e%2fkeys/a",
            "FILE:///keys/a",
            "file://localhost/keys/a",
            " file:///keys/a",
        ] {
            assert!(!is_let_through(uri), "{uri}");
        }
        for uri in ["file:///site/a b", "file:///site/%C3%A9", "https://a.example", "Note: today"] {
            assert!(is_let_through(uri), "{uri}");
        }
    }
}
