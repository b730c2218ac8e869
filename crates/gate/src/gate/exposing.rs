//! Keeping an exposed backend's skills, and the rules' view of them, in step with its tools.

use std::sync::Arc;

use countersign_backend::{Freshness, ToolList};

use super::Gate;
use crate::records::tool_list;
use crate::skill::{self, Exposed};

impl Gate {
    /// A backend that has never answered starts with no tools, so that it keeps no other from being
    /// served.
    pub(super) async fn start_exposing(&self, exposed: &Exposed) {
        let listed =
            async { self.backends.get(&exposed.name)?.tools_at_start(self.store()).await.cloned() };
        let tools = listed.await.unwrap_or_else(|error| {
            let (server, cause) = (&exposed.name, error.problem);
            tracing::warn!(server, ?cause, "it has no tools until it answers");
            Arc::default()
        });
        self.take_up(exposed, tools);
    }

    /// Lists an exposed backend's tools, unless the last list is fresh enough, and makes them its
    /// skills. If it does not answer, it keeps those that it had.
    pub(crate) async fn refresh(&self, exposed: &Exposed, freshness: Freshness) -> bool {
        let backend = &exposed.backend;
        if let Err(cause) = backend.list(freshness).await {
            backend.info().unavailable(&cause);
            return false;
        }
        let _in_order = exposed.is_refreshing.lock().await;
        if let Ok(tools) = backend.list(Freshness::Any).await
            && !Arc::ptr_eq(&tools, &exposed.offered().listed)
        {
            self.take_up(exposed, tools.clone());
            // Only a start while the backend is down needs the saved list.
            let _ = tool_list::save(self.store(), &backend.info().fingerprint, &tools).await;
        }
        true
    }

    fn take_up(&self, exposed: &Exposed, tools: Arc<ToolList>) {
        let (before, offered) = (exposed.offered(), exposed.offer(tools, &self.storage.key));
        for (tool, why) in offered.left_out.iter().filter(|one| !before.left_out.contains(one)) {
            let tool = self.secrets.scrub_text(tool);
            tracing::warn!(server = exposed.name, ?tool, why, "a tool is left out");
        }
        let profiles = skill::profiles(exposed.skills(&offered));
        self.metrics.start_at_zero(
            profiles.values().filter(|skill| !skill.read_only).map(|skill| &skill.id),
        );
        let mut rules = self.rules.write();
        let skills = &mut Arc::make_mut(&mut rules).skills;
        skills.retain(|id, skill| skill.backend != exposed.name || self.skills.contains_key(id));
        skills.extend(profiles);
        *exposed.offered.write() = offered.into();
    }

    /// Makes sure that this process knows a skill, if it is an exposed backend's: its tool may be
    /// new, or another replica may have seen it first. A change that `is_new` also gets its tool's
    /// present schema.
    pub(crate) async fn catch_up(&self, skill_id: &str, is_new: bool) {
        let Some(exposed) = self.exposed_for(skill_id) else { return };
        let freshness = match self.skill(skill_id) {
            None if is_new => Freshness::Current,
            None => Freshness::Recent,
            Some(skill) if is_new && !skill.profile.read_only => Freshness::Recent,
            Some(_) => return,
        };
        self.refresh(exposed, freshness).await;
    }

    /// A rule for a misspelt tool would otherwise do nothing, unnoticed.
    pub(super) fn warn_of_absent_tools(&self) {
        let rules = self.rules();
        for finding in rules.policy.iter().flat_map(|policy| policy.absent_tools(&rules.skills)) {
            tracing::warn!(advice = ?finding.advice, "in the policy, {}", finding.problem);
        }
    }
}
