//! Which of a provider's tokens are let in at all. These rules are pure.

use std::collections::BTreeMap;

use serde_json::Value;
use url::Url;
use wildmatch::WildMatchPattern;

use super::claims::{check_email, claim};

const GITHUB: &str = "token.actions.githubusercontent.com";
const GOOGLE: &str = "accounts.google.com";
/// The claims of a GitHub Actions token that a stranger's workflow cannot have the same.
/// `job_workflow_ref` is not one: anybody can call a public reusable workflow.
const GITHUB_OWNERS: [&str; 8] = [
    "repository",
    "repository_id",
    "repository_owner",
    "repository_owner_id",
    "sub",
    "workflow_ref",
    "enterprise",
    "enterprise_id",
];

/// For each claim, the values that it may have, where `*` stands for any text. A token must match
/// on every claim.
#[derive(Clone, Debug, Default)]
pub struct Admit(pub BTreeMap<String, Vec<String>>);

fn matches(pattern: &str, value: &Value) -> bool {
    let pattern_fits = |text: &str| WildMatchPattern::<'*', '\0'>::new(pattern).matches(text);
    match value {
        Value::String(text) => pattern_fits(text),
        Value::Number(_) | Value::Bool(_) => pattern_fits(&value.to_string()),
        Value::Array(items) => items.iter().any(|item| matches(pattern, item)),
        Value::Null | Value::Object(_) => false,
    }
}

impl Admit {
    /// The first claim whose value is not admitted.
    pub(super) fn unmet<'v>(&self, value_of: impl Fn(&str) -> &'v Value) -> Option<&str> {
        let mut listed = self.0.iter();
        let unmet =
            listed.find(|(name, values)| !values.iter().any(|one| matches(one, value_of(name))));
        unmet.map(|(name, _)| name.as_str())
    }

    /// Refuses a GitHub workflow's token, unless this keeps strangers' workflows out.
    pub(super) fn check_workflow(&self, claims: &Value) -> Result<(), String> {
        // GitHub's own servers have other addresses, and the same claims.
        let is_workflow =
            ["job_workflow_ref", "run_id"].iter().any(|name| claims.get(name).is_some());
        if is_workflow && claims["repository"].is_string() && !self.narrows(&GITHUB_OWNERS) {
            return Err("is a workflow's, and no repository is listed as admitted".into());
        }
        Ok(())
    }

    /// Checks a token. The error completes the sentence "the token …".
    pub(super) fn check(&self, claims: &Value) -> Result<(), String> {
        if self.0.contains_key("email") {
            check_email(claims)?;
        }
        match self.unmet(|name| claim(claims, name)) {
            Some(name) => Err(format!("has no `{name}` claim with a value that is admitted")),
            None => Ok(()),
        }
    }

    /// Whether it lists values for one of these claims, each of which spells its owner out.
    fn narrows(&self, owners: &[&str]) -> bool {
        let is_exact = |claim: &str, value: &str| {
            let owner = match claim {
                "email" => value.rsplit('@').next(),
                _ => value.split('/').next(),
            };
            owner.is_some_and(|owner| !owner.contains('*'))
        };
        owners.iter().any(|claim| {
            self.0.get(*claim).is_some_and(|values| values.iter().all(|one| is_exact(claim, one)))
        })
    }

    /// For an issuer that strangers get tokens from too, an example of what to list, unless this
    /// keeps them out.
    pub fn lacks(&self, issuer: &str, has_sign_in: bool) -> Option<&'static str> {
        let (owners, example): (&[_], _) = match Url::parse(issuer).ok()?.host_str()? {
            GITHUB => (&GITHUB_OWNERS, r#"admit.repository = ["OWNER/NAME"]"#),
            GOOGLE if has_sign_in => (&["hd", "email", "sub"], r#"admit.hd = ["example.com"]"#),
            _ => return None,
        };
        (!self.narrows(owners)).then_some(example)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn admit(listed: Value) -> Admit {
        Admit(serde_json::from_value(listed).unwrap())
    }

    #[test]
    fn a_token_must_match_a_value_of_every_listed_claim() {
        let admit = admit(json!({ "/k/team": ["a", "b-*"], "id": ["7"] }));
        for (team, id, is_admitted) in [
            (json!("a"), json!("7"), true),
            (json!(["c", "b-1"]), json!(7), true),
            (json!("A"), json!(7), false),
            (json!("ab"), json!(7), false),
            (json!("a"), json!(77), false),
            (json!("a"), json!(null), false),
        ] {
            let claims = json!({ "k": { "team": team }, "id": id });
            assert_eq!(admit.check(&claims).is_ok(), is_admitted, "{claims}");
        }
    }

    #[test]
    fn an_email_address_that_is_not_verified_admits_nobody() {
        let admit = admit(json!({ "email": ["*@example.com"] }));
        let check = |is| admit.check(&json!({ "email": "a@example.com", "email_verified": is }));
        assert!(check(true).is_ok() && check(false).is_err());
    }

    #[test]
    fn a_shared_issuer_needs_a_list_that_keeps_strangers_out() {
        let [github, google] = [GITHUB, GOOGLE].map(|host| format!("https://{host}"));
        for (issuer, listed, is_enough) in [
            (&github, json!({}), false),
            (&github, json!({ "ref": ["refs/heads/main"] }), false),
            (&github, json!({ "sub": ["repo:*:ref:refs/heads/main"] }), false),
            (&github, json!({ "repository": ["acme/shop", "*/shop"] }), false),
            (&github, json!({ "repository": ["acme*"] }), false),
            (&github, json!({ "sub": ["repo*"] }), false),
            (&github, json!({ "job_workflow_ref": ["acme/shared/*"] }), false),
            (&google, json!({ "email": ["*@*example.com"] }), false),
            (&github, json!({ "sub": ["repo:acme/*"] }), true),
            (&github, json!({ "repository_owner_id": ["65"], "ref": ["*"] }), true),
            (&google, json!({ "hd": ["*"] }), false),
            (&google, json!({ "email": ["*@example.com"] }), true),
            (&"https://id.example".into(), json!({}), true),
        ] {
            assert_eq!(admit(listed.clone()).lacks(issuer, true).is_none(), is_enough, "{listed}");
        }
    }
}
