//! Setting and reading the console's cookies.

use std::time::Duration;

use cookie::{Cookie, SameSite};
use http::HeaderName;
use http::header::{COOKIE, SET_COOKIE};
use http::request::Parts;

use super::console::Console;

impl Console {
    fn is_https(&self) -> bool {
        self.handle.url().starts_with("https:")
    }

    /// Over HTTPS the name begins with `__Host-`, which keeps other hosts of the same domain from
    /// setting the cookie.
    fn cookie_name(&self, kind: &str) -> String {
        format!("{}countersign-{kind}", if self.is_https() { "__Host-" } else { "" })
    }

    /// The header that sets a cookie. It is `SameSite=Lax`, so that a link from chat opens with the
    /// user signed in.
    pub(super) fn set_cookie(
        &self,
        kind: &str,
        value: String,
        max_age: Duration,
    ) -> (HeaderName, String) {
        let cookie = Cookie::build((self.cookie_name(kind), value))
            .path("/")
            .http_only(true)
            .secure(self.is_https())
            .same_site(SameSite::Lax)
            .max_age(max_age.try_into().unwrap_or_default());
        (SET_COOKIE, cookie.to_string())
    }

    pub(super) fn cookie(&self, request: &Parts, kind: &str) -> Option<String> {
        let name = self.cookie_name(kind);
        let headers = request.headers.get_all(COOKIE);
        let mut cookies = headers
            .iter()
            .flat_map(|header| Cookie::split_parse(String::from_utf8_lossy(header.as_bytes())))
            .flatten();
        cookies.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().into())
    }
}
