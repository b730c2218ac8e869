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
    pub fn has_exactly(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.pattern_chars().iter().copied().eq(name.chars()))
    }

    /// Whether they cover a URI or a name, as it is written or as a server may read it.
    pub fn cover_any_spelling(&self, target: &str) -> bool {
        let normal = Url::parse(target).ok();
        let mut forms = [target].into_iter().chain(
            normal.iter().flat_map(|url| [url.as_str(), url.as_str().trim_end_matches('/')]),
        );
        forms.any(|form| self.cover(form) || self.cover(&decoded(form)))
    }

    /// Whether they could cover some URI that this template stands for, judged by how each begins.
    pub fn may_cover_any_of(&self, template: &str) -> bool {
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
pub(crate) fn check_normal_form(uri: &str) -> Result<(), String> {
    let is_needless = |code: &str| {
        let byte = code.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok());
        byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
    };
    let written = decoded(uri);
    // Servers list hosts with capitals, as in `file://README.md`.
    let is_same = |normal: Url| {
        let (read, scheme) = (decoded(normal.as_str()), normal.scheme());
        uri.starts_with(scheme)
            && written.trim_end_matches('/').eq_ignore_ascii_case(read.trim_end_matches('/'))
    };
    let is_normal = !uri.contains(char::is_control)
        && !uri.split('%').skip(1).any(is_needless)
        && !written.split(['/', '\\']).any(|step| step == "..")
        && Url::parse(uri).map_or(true, is_same);
    is_normal
        .then_some(())
        .ok_or("the URI is not in its normal form; write it as the server lists it".into())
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
    fn a_uri_that_a_server_would_take_for_another_is_refused() {
        for uri in [
            "file:///%6beys/a",
            "file:///site/../keys/a",
            "file:///site/..%2fkeys/a",
            "FILE:///keys/a",
            "file://localhost/keys/a",
            " file:///keys/a",
            "file:keys/a",
            "doc:\t///keys/a",
        ] {
            assert!(check_normal_form(uri).is_err(), "{uri}");
        }
        for uri in ["file:///a b", "file:///%C3%A9", "https://a.example", "file://README.md", "a"] {
            assert_eq!(check_normal_form(uri), Ok(()), "{uri}");
        }
    }

    #[test]
    fn a_hidden_resource_is_hidden_in_each_spelling_that_is_let_through() {
        let hidden = Patterns::new(&["file:///my keys/*".into(), "file://keys.md".into()]);
        let uris = ["file:///my%20keys/a", "file:///my keys%2Fa", "file://KEYS.md", "file:///site"];
        assert_eq!(uris.map(|uri| hidden.cover_any_spelling(uri)), [true, true, true, false]);
    }
}
