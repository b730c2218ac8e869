//! The scaffold for a gate in front of an A2A agent.

use std::path::Path;

use countersign_client::with_scheme;
use countersign_gate::admin::doctor::SetupCheck;
use countersign_protocol::AgentCard;

use super::scaffold::{Scaffold, policy_case, toml};
use super::tools::{check_variable_names, to_identifier};
use crate::config::{self, StoreSettings};
use crate::failure::{Failure, Result};

/// The name of an agent whose card's own has no letter or digit that a name can have.
const UNNAMED: &str = "agent";
const MAX_NAME_CHARS: usize = 40;

#[derive(clap::Args)]
pub struct Agent {
    /// The agent's base URL, or that of its card
    url: String,
    /// The variable that holds its bearer token
    #[arg(long, value_name = "NAME")]
    token_env: Option<String>,
    /// Allow plain HTTP to another machine
    #[arg(long)]
    allow_http: bool,
    /// Its name in the config, in the policy and in the gate's URL. By default, from its card
    #[arg(long)]
    name: Option<String>,
}

impl Agent {
    fn table(&self) -> Result<String> {
        check_variable_names(&self.token_env)?;
        let url = with_scheme(self.url.trim()).map_err(|error| {
            Failure::usage(format!("the agent's address is not a URL: {error}"))
        })?;
        let mut table = format!("url = {}\n", toml(url.as_str()));
        table.extend(self.token_env.iter().map(|name| format!("token = {{ env = \"{name}\" }}\n")));
        table.extend(self.allow_http.then_some("allow_http = true\n"));
        Ok(table)
    }

    pub(super) async fn scaffold(&self, folder: &Path) -> Result<Scaffold> {
        let (table, scratch) = (self.table()?, tempfile::tempdir().map_err(Failure::other)?);
        let so_far = self.name.as_deref().unwrap_or(UNNAMED);
        let (agent, secrets) = config::load_agent(so_far, &table, folder)?;
        let storage = StoreSettings::in_folder(scratch.path().into()).open().await?.storage;
        let mut setup = SetupCheck::new([].into(), &[].into(), &[].into(), secrets, storage);
        let card = setup.add_agent(so_far, agent).await;
        let card = card.map_err(|error| Failure::unreachable(error.problem).hint(error.advice))?;
        let name = self.name.clone().unwrap_or_else(|| name_of(&card));
        Ok(Scaffold {
            description: "Sends a message on to an agent once an engineer agrees".into(),
            tables: format!(
                "\n# Served at /agents/{name}. Let only the gate reach the agent's own address.\n\
                 [agents.{name}]\n{table}\
                 # A task of which the agent says nothing for this long ends as OUTCOME_UNKNOWN.\n\
                 timeout = \"5m\"\n"
            ),
            policy: format!(include_str!("agent.cedar"), name = name),
            cases: policy_case(
                "A message waits for approval",
                &name,
                "input = { text = \"Hello\" }\nexpect = \"wait\"\n\
                 seats = \"sre\"\ngrant = \"none\"",
            ),
            agent: Some(name),
            ..Scaffold::default()
        })
    }
}

fn name_of(card: &AgentCard) -> String {
    let words = to_identifier(&card.name.to_lowercase().replace(' ', "-"));
    let name: String = words.trim_matches(['-', '_']).chars().take(MAX_NAME_CHARS).collect();
    if name.is_empty() { UNNAMED.into() } else { name }
}
