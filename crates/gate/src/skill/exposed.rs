//! A backend that is served whole: each of its tools is a skill, for as long as it has the tool.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use countersign_backend::mcp::{Documents, Mcp};
use countersign_backend::{Info, Tool, ToolList};
use countersign_trust::MasterKey;
use parking_lot::RwLock;
use serde_json::Value;
use tokio::sync::Mutex;

use super::backends::Configured;
use super::patterns::Patterns;
use super::prepared::{Skill, Skills, Source};
use super::tool_name::tool_name;
use crate::action::AnyBackend;
use crate::model::ConfigError;
use crate::rules::wildcard_of;
use crate::settings::{Exposure, SkillSettings};

/// MCP's own limit on a tool's name.
pub(crate) const MAX_NAME_BYTES: usize = 128;

pub(crate) struct Exposed {
    pub name: String,
    pub backend: Arc<AnyBackend>,
    /// The same backend, if it is an MCP server. Any other has only tools, which never change.
    pub mcp: Option<Arc<Mcp>>,
    /// The skills `NAME/resources` and `NAME/prompts` of an MCP server, unless they are hidden.
    pub resources: Option<Arc<Skill>>,
    pub prompts: Option<Arc<Skill>>,
    /// Its tools as they were last listed.
    pub offered: RwLock<Arc<Offered>>,
    /// Held while they are listed and taken up, so that an older list cannot replace a newer.
    pub is_refreshing: Mutex<()>,
    read_only: Patterns,
    hide: Patterns,
    shadow: bool,
    /// The configured skills that offer each tool, by the tool's name.
    configured: BTreeMap<String, Vec<Arc<Skill>>>,
    /// The ids of all configured skills, on any backend.
    taken_ids: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct Offered {
    /// Counts the lists that this process has taken up.
    pub number: u64,
    /// All that the backend lists, hidden or not.
    pub listed: Arc<ToolList>,
    pub tools: Vec<ExposedTool>,
    /// The place in `tools` of each name.
    places: HashMap<String, usize>,
    /// The names of the tools that cannot be offered, each with why.
    pub left_out: Vec<(String, &'static str)>,
}

/// A tool as callers see it, and the skill that judges a call of it.
pub(crate) struct ExposedTool {
    pub definition: Tool,
    pub skill: Arc<Skill>,
}

impl Offered {
    pub fn named(&self, name: &str) -> Option<&ExposedTool> {
        self.places.get(name).map(|place| &self.tools[*place])
    }

    fn add(&mut self, definition: Tool, skill: Arc<Skill>) {
        self.places.insert(definition.name.clone(), self.tools.len());
        self.tools.push(ExposedTool { definition, skill });
    }
}

impl Exposed {
    /// Checks that a backend can be exposed beside these skills.
    pub fn check(
        configured: &Configured,
        skills: &BTreeMap<String, SkillSettings>,
    ) -> Result<(), ConfigError> {
        let Info { table, name, .. } = configured.backend.info();
        let error = |problem, advice| ConfigError::new(&[table, name, "expose"], problem, advice);
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        if !(1..=64).contains(&name.len()) || !name.chars().all(is_allowed) {
            let problem = format!("{name:?} cannot be part of a URL, a scope and a skill's id");
            return Err(error(problem, "name it with up to 64 letters, digits, `_` and `-`"));
        }
        if skills.contains_key(name) {
            let problem = format!("a skill has the name {name:?} too");
            return Err(error(problem, "rename one, so that a policy can tell them apart"));
        }
        let mut on_it = skills.iter().filter(|(_, skill)| skill.backend() == name);
        if let Some((id, _)) = on_it.find(|(_, skill)| skill.platform.is_some()) {
            let problem = format!("its tools would get around the deploy skill {id:?}");
            return Err(error(problem, "remove `expose`"));
        }
        Ok(())
    }

    /// It has no tools yet. `skills` are the configured ones that have been prepared.
    pub fn new(
        configured: &Configured,
        exposure: &Exposure,
        settings: &BTreeMap<String, SkillSettings>,
        skills: &Skills,
        shadow: bool,
        key: &MasterKey,
    ) -> Result<Self, ConfigError> {
        let name = &configured.backend.info().name;
        Self::check(configured, settings)?;
        let mut by_tool = BTreeMap::<_, Vec<_>>::new();
        for (id, skill) in settings.iter().filter(|(_, skill)| skill.backend() == name) {
            let tool = skill.tool.clone().unwrap_or_default();
            by_tool.entry(tool).or_default().extend(skills.get(id).cloned());
        }

        let hide = Patterns::new(&exposure.hide);
        let documents = configured.mcp.clone().map(|server| Arc::new(Documents::new(server)));
        let reader = |kind: &str, tool: &str, target: &str| {
            let (id, documents) = (format!("{name}/{kind}"), documents.as_ref()?);
            let of_ids = exposure.hide.iter().filter(|one| one.starts_with(&format!("{name}/")));
            let is_hidden = hide.has_exactly(kind) || Patterns::new(of_ids).cover(&id);
            let tool = documents.tools().named(tool).filter(|_| !is_hidden)?;
            let settings =
                SkillSettings { target: Some(target.into()), ..settings_of(tool, true, shadow) };
            let source =
                Source { backend: documents.clone(), tools: documents.tools(), is_exposed: true };
            let mut skill = Skill::for_exposed(&id, tool, &settings, source, key);
            skill.hidden = hide.clone();
            Some(Arc::new(skill))
        };
        Ok(Self {
            name: name.clone(),
            backend: configured.backend.clone(),
            mcp: configured.mcp.clone(),
            resources: reader("resources", Documents::READ_RESOURCE, "uri"),
            prompts: reader("prompts", Documents::GET_PROMPT, "name"),
            offered: Default::default(),
            is_refreshing: Mutex::default(),
            read_only: Patterns::new(&exposure.read_only),
            hide,
            shadow,
            configured: by_tool,
            taken_ids: settings.keys().cloned().collect(),
        })
    }

    pub fn offered(&self) -> Arc<Offered> {
        self.offered.read().clone()
    }

    pub fn wildcard(&self) -> String {
        wildcard_of(&self.name)
    }

    /// Its own skill with this id. Configured skills are not its own.
    pub fn skill(&self, id: &str) -> Option<Arc<Skill>> {
        let offered = self.offered();
        let tool = id.split_once('.').and_then(|(_, tool)| offered.named(tool));
        let skills = tool.map(|tool| &tool.skill).into_iter();
        skills.chain(&self.resources).chain(&self.prompts).find(|skill| skill.id() == id).cloned()
    }

    /// All its own skills, with these tools.
    pub fn skills<'a>(&'a self, offered: &'a Offered) -> impl Iterator<Item = &'a Arc<Skill>> {
        let tools = offered.tools.iter().map(|tool| &tool.skill);
        tools.filter(|skill| !skill.is_configured).chain(&self.resources).chain(&self.prompts)
    }

    /// What there is to offer, if the backend lists these tools.
    pub fn offer(&self, listed: Arc<ToolList>, key: &MasterKey) -> Offered {
        let number = self.offered().number + 1;
        let mut offered = Offered { number, listed: listed.clone(), ..Offered::default() };
        for tool in listed.iter().filter(|tool| !self.hide.cover(&tool.name)) {
            let id = format!("{}.{}", self.name, tool.name);
            match self.configured.get(&tool.name).map(Vec::as_slice) {
                Some([only]) => offered.add(through(only, tool, tool.name.clone()), only.clone()),
                // They cannot all have the tool's name, so each has the one that it has at `/mcp`.
                Some(several) => {
                    for (name, skill) in several.iter().map(|skill| (tool_name(skill.id()), skill))
                    {
                        if listed.named(&name).is_some_and(|other| other.name != tool.name) {
                            offered.left_out.push((name, "a skill would take this tool's name"));
                        } else {
                            offered.add(through(skill, tool, name), skill.clone());
                        }
                    }
                }
                None if self.taken_ids.contains(&id) => {
                    offered
                        .left_out
                        .push((tool.name.clone(), "a skill has the id that it would take"));
                }
                None if !is_usable_name(&tool.name) => {
                    let why = "its name is too long, or has a quote, `*` or a control character";
                    offered.left_out.push((tool.name.clone(), why));
                }
                None => {
                    let settings = settings_of(tool, self.is_read_only(tool), self.shadow);
                    let source =
                        Source { backend: self.backend.clone(), tools: &listed, is_exposed: true };
                    let skill = Skill::for_exposed(&id, tool, &settings, source, key);
                    offered.add(tool.clone(), Arc::new(skill));
                }
            }
        }
        offered
    }

    /// A pattern speaks for tools that the operator has never seen, so it yields to a tool that
    /// says that it changes things. An exact name does not.
    fn is_read_only(&self, tool: &Tool) -> bool {
        self.read_only.has_exactly(&tool.name)
            || self.read_only.cover(&tool.name) && tool.annotations["readOnlyHint"] != false
    }
}

fn settings_of(tool: &Tool, read_only: bool, shadow: bool) -> SkillSettings {
    let tool = Some(tool.name.clone());
    SkillSettings { tool, read_only, shadow, listed: true, ..SkillSettings::default() }
}

/// A name becomes part of a skill's id, which policies, scopes and metrics quote.
fn is_usable_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.contains(|c: char| c.is_control() || "\"\\*".contains(c))
}

/// A tool as a configured skill offers it: without its fixed arguments, and in the operator's
/// words.
fn through(skill: &Skill, tool: &Tool, name: String) -> Tool {
    let offer = skill.action.offer();
    let is_described = tool.description.is_some() || offer.description != tool.name;
    let input_schema: &Value =
        if skill.narrows_input { &offer.input_schema } else { &tool.input_schema };
    Tool {
        name,
        description: is_described.then(|| offer.description.clone()),
        input_schema: input_schema.clone(),
        // Masking can change a member's type.
        output_schema: tool.output_schema.clone().filter(|_| skill.secret_results.is_empty()),
        ..tool.clone()
    }
}
