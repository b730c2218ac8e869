//! An exposed server's resources and prompts. A caller is shown, and told of, only those that are
//! not hidden and that the policy could let it read.

use std::sync::Arc;

use countersign_backend::mcp::{Query, Subscription};
use countersign_backend::{CallContext, RpcError};
use countersign_protocol::Error;
use countersign_trust::Identity;
use serde_json::{Value, json};

use super::answer::Answer;
use super::server::ExposedServer;
use crate::agent::OfferedSkill;
use crate::rules::prospect::{Prospect, prospect};
use crate::skill::Skill;

#[derive(Clone, Copy, PartialEq)]
pub enum Document {
    Resource,
    Prompt,
}

impl ExposedServer {
    fn reader(&self, kind: Document) -> Option<&Arc<Skill>> {
        match kind {
            Document::Resource => self.exposed().resources.as_ref(),
            Document::Prompt => self.exposed().prompts.as_ref(),
        }
    }

    /// For the document with this URI or name, or with none, for any of its kind.
    fn prospect(&self, caller: &Identity, kind: Document, target: Option<&str>) -> Prospect {
        match self.reader(kind) {
            Some(skill) if target.is_none_or(|target| !skill.hidden.cover_any_spelling(target)) => {
                prospect(&self.gate.rules(), &skill.profile, caller, target)
            }
            _ => Prospect::Never,
        }
    }

    pub fn may_see(&self, caller: &Identity, kind: Document, target: Option<&str>) -> bool {
        self.prospect(caller, kind, target) != Prospect::Never
    }

    /// The skill that judges reading this document, or `None` if it is hidden.
    pub fn document(
        &self,
        caller: &Identity,
        kind: Document,
        target: &str,
    ) -> Result<Option<OfferedSkill>, Error> {
        let Some(skill) = self.reader(kind) else { return Ok(None) };
        skill.require_scope(caller)?;
        Ok((!skill.hidden.cover_any_spelling(target)).then(|| OfferedSkill(skill.clone())))
    }

    /// Lists resources, their templates or prompts, or completes an argument of one.
    pub async fn query(
        &self,
        caller: &Identity,
        query: Query,
        params: Value,
        context: &CallContext,
    ) -> Answer {
        let (kind, list, key) = match query {
            Query::Resources => (Document::Resource, "resources", "uri"),
            Query::Templates => (Document::Resource, "resourceTemplates", "uriTemplate"),
            Query::Prompts => (Document::Prompt, "prompts", "name"),
            Query::Completion => return self.complete(caller, params, context).await,
        };
        let Some(skill) = self.reader(kind).filter(|_| self.may_see(caller, kind, None)) else {
            return Answer::Result(json!({ list: [] }));
        };
        let mut answer = self.ask(query, params, context).await;
        if let Answer::Result(result) = &mut answer
            && let Some(Value::Array(items)) = result.get_mut(list)
        {
            items.retain(|item| match item[key].as_str() {
                // A template is no target, so the policy has its say when the URI is filled in.
                Some(template) if query == Query::Templates => {
                    !skill.hidden.cover_any_spelling(template)
                }
                Some(target) => self.may_see(caller, kind, Some(target)),
                None => false,
            });
        }
        answer
    }

    /// A completion shows what exists. Where each value makes a whole URI, the caller gets those
    /// that it may see. Otherwise it gets values only for what it may always read.
    async fn complete(&self, caller: &Identity, params: Value, context: &CallContext) -> Answer {
        let text = |name: &str| params["ref"][name].as_str().unwrap_or_default();
        let is_always = |kind, target| self.prospect(caller, kind, target) == Prospect::Always;
        let template = text("uri");
        let ends = template.split_once('{').and_then(|(start, rest)| {
            let (variable, end) = rest.split_once('}')?;
            let is_plain = !variable.contains(['?', '&', '#', '/', ',', ';', '.']);
            (is_plain && !end.contains('{')).then(|| (start.to_owned(), end.to_owned()))
        });
        let is_allowed = match (text("type"), self.reader(Document::Resource)) {
            ("ref/prompt", _) => is_always(Document::Prompt, Some(text("name"))),
            ("ref/resource", _) if ends.is_some() => self.may_see(caller, Document::Resource, None),
            ("ref/resource", Some(skill)) => {
                is_always(Document::Resource, None) && !skill.hidden.may_cover_any_of(template)
            }
            _ => false,
        };
        if !is_allowed {
            return Answer::Result(json!({ "completion": { "values": [] } }));
        }
        let mut answer = self.ask(Query::Completion, params, context).await;
        if let (Answer::Result(result), Some((start, end))) = (&mut answer, ends)
            && let Some(Value::Array(values)) = result.pointer_mut("/completion/values")
        {
            let count = values.len();
            values.retain(|value| {
                let uri = format!("{start}{}{end}", value.as_str().unwrap_or_default());
                self.may_see(caller, Document::Resource, Some(&uri))
            });
            // The total would tell how many are hidden.
            if values.len() < count {
                result["completion"] = json!({ "values": values });
            }
        }
        answer
    }

    async fn ask(&self, query: Query, params: Value, context: &CallContext) -> Answer {
        let secrets = &self.gate.secrets;
        let Some(server) = &self.exposed().mcp else { return Answer::Error(RpcError::no_method()) };
        match server.query(query, params, context).await.map(|output| output.into_whole()) {
            Ok(Some(Value::Object(mut result))) => {
                result.retain(|name, _| name != "content" && name != "resultType");
                Answer::Result(secrets.scrub(result.into()))
            }
            Ok(_) => Answer::Problem("The server's answer is too large, or is not JSON".into()),
            Err(error) => Answer::of_failure(error, secrets),
        }
    }

    /// Has the server send a resource's updates. `None` if the caller may not see that resource.
    pub async fn subscribe(
        &self,
        caller: &Identity,
        uri: &str,
    ) -> Result<Option<Arc<Subscription>>, Answer> {
        let skill = self.reader(Document::Resource);
        let is_valid = skill.is_some_and(|skill| skill.validate(&json!({ "uri": uri })).is_ok());
        let is_allowed = is_valid && self.may_see(caller, Document::Resource, Some(uri));
        let Some(server) = self.exposed().mcp.as_ref().filter(|_| is_allowed) else {
            return Ok(None);
        };
        let subscribed = server.subscribe(uri).await;
        subscribed.map(Some).map_err(|error| Answer::of_failure(error, &self.gate.secrets))
    }

    /// The URI of an updated resource, redacted; or `None` if the caller may not see it.
    pub fn shown_uri(&self, caller: &Identity, uri: &str) -> Option<String> {
        self.may_see(caller, Document::Resource, Some(uri))
            .then(|| self.gate.secrets.scrub_text(uri))
    }
}
