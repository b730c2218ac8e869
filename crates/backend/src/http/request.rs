//! From an HTTP tool's table and a call's arguments to a request. No I/O.

use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Map, Value};
use url::Url;

use crate::declared::{
    Declaration, Input, Invocation, Mistake, Template, TemplatePart, as_text, render, select,
    template_parts,
};

const METHODS: [Method; 5] =
    [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
/// All but RFC 3986's unreserved characters.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// What the operator's own part of a path or a query may hold, beside letters and digits.
const PUNCTUATION: &str = "-._~!$&()*+,;=:@%/?[]";
/// The length that RFC 9110 asks every server to take.
const MAX_TARGET_BYTES: usize = 8000;

/// A value as it is written in a path or a query.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, ENCODED).to_string()
}

/// The address that a tool's path is added to.
#[derive(Clone)]
pub struct Base {
    pub url: Url,
    /// Whether plans leave it out.
    pub is_secret: bool,
}

pub struct RequestLine {
    base: Base,
    pub(super) method: Method,
    path: Vec<TemplatePart>,
    query: Vec<TemplatePart>,
    /// The arguments that neither of those names.
    others: Vec<String>,
}

impl RequestLine {
    /// `request` is such as `POST /orders/{order}`. `input` has each argument's JSON Schema.
    pub fn declare(
        description: Option<String>,
        base: Base,
        request: &str,
        input: &Map<String, Value>,
    ) -> Result<Declaration<Self>, Mistake> {
        let mistake = |problem: &str| {
            Mistake::new(&["request"], problem, r#"write it as "POST /orders/{order}/refunds""#)
        };
        let [method, target] = request.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(mistake("a request is a method and a path, with a space between them"));
        };
        let method = METHODS.into_iter().find(|known| known.as_str().eq_ignore_ascii_case(method));
        let method =
            method.ok_or_else(|| mistake("the method is not GET, POST, PUT, PATCH or DELETE"))?;
        if !target.starts_with('/') {
            return Err(mistake("the path does not start with `/`; the host comes from `url`"));
        }
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let (Some(path_pieces), Some(query)) = (template_parts(path), template_parts(query)) else {
            return Err(mistake("a brace has no partner, or a pair has no name in it"));
        };
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || PUNCTUATION.contains(c);
        let all = || path_pieces.iter().chain(&query);
        if all()
            .any(|part| matches!(part, TemplatePart::Text(text) if !text.chars().all(is_allowed)))
        {
            return Err(mistake("the path has a character that must be percent-encoded"));
        }
        if climbs(path) {
            return Err(mistake("the path has a step that is `.` or `..`"));
        }
        let input = Input::new(input)?;
        let named: Vec<_> = all().filter_map(TemplatePart::argument).collect();
        let others = input.besides(&named, "request")?;
        let template = Self { base, method, path: path_pieces, query, others };
        Ok(Declaration::new(description, input, &request, template))
    }

    fn has_body(&self) -> bool {
        self.method != Method::GET && self.method != Method::DELETE
    }

    pub(super) fn body(&self, arguments: &Map<String, Value>) -> Option<Value> {
        self.has_body().then(|| select(arguments, &self.others).into())
    }

    /// Empty if there is none. A list repeats its name for each item.
    fn query(&self, arguments: &Map<String, Value>) -> String {
        let mut pairs = vec![render(&self.query, arguments, encode)];
        for name in self.others.iter().filter(|_| !self.has_body()) {
            let values = match arguments.get(name) {
                Some(Value::Array(items)) => &items[..],
                None => &[],
                Some(value) => std::slice::from_ref(value),
            };
            let pair = |value| format!("{}={}", encode(name), encode(&as_text(value)));
            pairs.extend(values.iter().map(pair));
        }
        joined(pairs)
    }

    /// Only the path and the query are set, so no value can change the host.
    pub(super) fn url(&self, arguments: &Map<String, Value>) -> Url {
        let (base, path) = (&self.base.url, render(&self.path, arguments, encode));
        let mut url = base.clone();
        // A webhook's URL is the whole address, and may not take a `/` at its end.
        if path != "/" {
            url.set_path(&format!("{}{path}", base.path().trim_end_matches('/')));
        }
        let query = joined(vec![base.query().unwrap_or_default().into(), self.query(arguments)]);
        url.set_query(Some(&*query).filter(|query| !query.is_empty()));
        url
    }
}

fn joined(mut queries: Vec<String>) -> String {
    queries.retain(|query| !query.is_empty());
    queries.join("&")
}

/// Whether a server that decodes the path before it resolves it would find a `.` or `..` step.
fn climbs(path: &str) -> bool {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    decoded.split(['/', '\\']).any(|step| matches!(step.split(';').next(), Some("." | "..")))
}

impl Template for RequestLine {
    /// Encoding is not enough for a `/`: many servers and proxies decode a path before they route
    /// it, and would then see more steps than the operator wrote.
    fn check(
        &self,
        arguments: &Map<String, Value>,
        is_listed: &dyn Fn(&str) -> bool,
    ) -> Result<(), String> {
        for name in self.path.iter().filter_map(TemplatePart::argument) {
            let value = arguments.get(name).unwrap_or(&Value::Null);
            let problem = match &*as_text(value) {
                text if text.is_empty() || value.is_null() => "is empty",
                text if text.contains(['/', '\\']) && !is_listed(name) => "has a `/` or a `\\`",
                text if text.contains(char::is_control) => "has a control character",
                _ => continue,
            };
            return Err(format!("at input/{name}, the value {problem}, so it cannot be in a path"));
        }
        // A filter that fell out of a query could widen a `DELETE` to everything.
        let is_nothing =
            |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        let mut in_query = self.others.iter().filter(|_| !self.has_body());
        if let Some(name) = in_query.find(|name| is_nothing(&arguments[*name]) && !is_listed(name))
        {
            return Err(format!("at input/{name}, null or an empty list cannot be in a query"));
        }
        let path = render(&self.path, arguments, encode);
        if climbs(&path) {
            return Err("a value would make a step of the path `.` or `..`".into());
        }
        if path.len() + self.query(arguments).len() > MAX_TARGET_BYTES {
            return Err(format!(
                "the path and query are past the limit of {MAX_TARGET_BYTES} bytes"
            ));
        }
        Ok(())
    }

    fn invocation(&self, arguments: &Map<String, Value>) -> Invocation {
        let url = if self.base.is_secret {
            let (path, query) = (render(&self.path, arguments, encode), self.query(arguments));
            format!("[hidden]{path}{}{query}", if query.is_empty() { "" } else { "?" })
        } else {
            self.url(arguments).into()
        };
        Invocation::Request { method: self.method.to_string(), url, body: self.body(arguments) }
    }
}

/// Takes the first line as a tool's `request`, and the rest as the value of its argument `a`. What
/// is sent must stay below the base, with as many steps as the operator wrote.
pub fn fuzz(text: &str) {
    let (request, value) = text.split_once('\n').unwrap_or(("GET /{a}/b", text));
    let url = "https://api.test/base".parse().expect("a URL");
    let with = |value: Value| Map::from_iter([("a".into(), value)]);
    let base = Base { url, is_secret: false };
    let Ok(tool) = RequestLine::declare(None, base, request, &with(Map::new().into())) else {
        return;
    };
    let Ok(arguments) = tool.complete(with(value.into())) else { return };
    let [sent, plain] = [arguments, with("x".into())].map(|given| tool.template.url(&given));
    assert!(sent.as_str().starts_with("https://api.test/base") && sent.fragment().is_none());
    assert_eq!(sent.path().matches('/').count(), plain.path().matches('/').count());
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn declare(
        url: &str,
        request: &str,
        names: &[&str],
    ) -> Result<Declaration<RequestLine>, Mistake> {
        let base = Base { url: url.parse().unwrap(), is_secret: url.contains("marker") };
        let input = names.iter().map(|&name| (name.into(), json!({}))).collect();
        RequestLine::declare(None, base, request, &input)
    }

    /// The request as a plan shows it, and the URL that is sent.
    fn request(url: &str, request: &str, arguments: Value) -> Result<(Value, String), String> {
        let arguments = arguments.as_object().unwrap();
        let names: Vec<_> = arguments.keys().map(String::as_str).collect();
        let tool = declare(url, request, &names).unwrap();
        let arguments = tool.complete(arguments.clone())?;
        Ok((json!(tool.invocation(&arguments)), tool.template.url(&arguments).into()))
    }

    #[test]
    fn a_value_in_a_path_is_one_step_on_the_same_host_or_is_refused() {
        let url = |value: &Value| {
            request("https://api.test/v1/", "GET /{a}/x", json!({ "a": value })).map(|(_, url)| url)
        };
        for (value, step) in [
            (json!("a b?c#d"), "a%20b%3Fc%23d"),
            (json!("@evil.test:1"), "%40evil.test%3A1"),
            (json!("%2e%2e"), "%252e%252e"),
            (json!("..."), "..."),
            (json!(-7), "-7"),
        ] {
            assert_eq!(url(&value), Ok(format!("https://api.test/v1/{step}/x")));
        }
        for value in
            json!(["", ".", "..", "..;", "../a", "a/b", "..\\a", "a\n", null]).as_array().unwrap()
        {
            url(value).unwrap_err();
        }
        assert!(url(&json!("a".repeat(MAX_TARGET_BYTES))).unwrap_err().contains("limit"));
        request("https://api.test", "GET /.{a}/x", json!({ "a": "." })).unwrap_err();
    }

    #[test]
    fn the_other_arguments_go_in_the_body_or_for_get_and_delete_in_the_query() {
        let arguments = json!({ "a": "x&y=1", "b": [1, "/"] });
        let shown = |line| request("https://api.test", line, arguments.clone()).unwrap().0;
        let url = "https://api.test/p?v=2&n=x%26y%3D1";
        assert_eq!(
            shown("POST /p?v=2&n={a}"),
            json!({ "method": "POST", "url": url, "body": { "b": [1, "/"] } })
        );
        assert_eq!(
            shown("DELETE /p?v=2&n={a}"),
            json!({ "method": "DELETE", "url": format!("{url}&b=1&b=%2F") })
        );
        for nothing in [json!({ "b": [] }), json!({ "b": null })] {
            request("https://api.test", "POST /p", nothing.clone()).unwrap();
            request("https://api.test", "DELETE /p", nothing).unwrap_err();
        }
    }

    #[test]
    fn a_secret_url_is_sent_whole_and_is_not_shown() {
        let base = "https://api.test/marker?key=marker";
        let (shown, sent) = request(base, "GET /", json!({ "a": 1 })).unwrap();
        assert_eq!((&shown["url"], sent), (&json!("[hidden]/?a=1"), format!("{base}&a=1")));
    }

    #[test]
    fn a_request_that_cannot_be_sent_as_it_is_written_is_a_mistake() {
        for (request, problem) in [
            ("/orders", "a method and a path"),
            ("FETCH /orders", "the method"),
            ("GET https://other.test/", "start with"),
            ("GET /{a", "brace"),
            ("GET /{}", "brace"),
            ("GET /a#b", "percent-encoded"),
            ("GET /%2e./a", "`..`"),
            ("GET /{b}", "no argument \"b\""),
        ] {
            let mistake = declare("https://api.test", request, &["a"]).err().unwrap();
            assert!(mistake.problem.contains(problem), "{mistake:?}");
        }
    }
}
