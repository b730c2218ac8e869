//! Serving a fronted agent at `/agents/NAME`: its card, who is let in, and passing a cancel on.

use std::sync::Arc;
use std::time::Duration;

use countersign_backend::agent::Taken;
use countersign_engine::gate_api::store::StoreError;
use countersign_engine::gate_api::{Agent, Effect, Head};
use countersign_protocol::{AgentCard, Error, ErrorKind, json};
use countersign_server::{Handle, MountedAgent, PassCancelOn};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

use crate::gate::Gate;
use crate::records::agent_card;
use crate::records::call_result::{self, CallResult};
use crate::request::intent::EFFECT;
use crate::request::read_message;
use crate::skill::Fronted;

/// How long a start waits for an agent's card, before it serves the one that it last saw.
const START_PATIENCE: Duration = Duration::from_secs(2);
/// How often a card is fetched again, while its agent answers and while it does not.
const WHILE_UP: Duration = Duration::from_secs(30);
const WHILE_DOWN: Duration = Duration::from_secs(1);
/// A cancel that comes before the agent has named its task looks for the name this often.
const NAME_POLLS: (u32, Duration) = (15, Duration::from_millis(100));

/// One fronted agent, ready to be served.
pub struct Front {
    gate: Arc<Gate>,
    name: String,
    /// The card that it last had. Unset if it has never answered.
    card: Option<Arc<AgentCard>>,
    is_up: bool,
}

impl Gate {
    /// Finds each fronted agent's card. An agent that is down keeps nothing from starting.
    pub async fn fronts(self: &Arc<Self>) -> Result<Vec<Front>, StoreError> {
        let find = async |(name, fronted): (&String, &Fronted)| {
            let info = fronted.skill.backend.info();
            let fetched = timeout(START_PATIENCE, fronted.agent.card()).await;
            let fetched = fetched.unwrap_or_else(|_| Err("its card is slow to come".into()));
            let is_up = fetched.is_ok();
            let card = match fetched {
                Ok(card) => Some(card),
                Err(cause) => {
                    info.unavailable(&info.redactor.redact(&cause));
                    agent_card::load(self.store(), info).await?.map(Arc::new)
                }
            };
            agent_card::save(self.store(), info, card.as_deref()).await?;
            Ok(Front { gate: self.clone(), name: name.clone(), card, is_up })
        };
        try_join_all(self.fronted.iter().map(find)).await
    }
}

impl Front {
    /// Puts it on a server. Serve the result's routes, and pass it to [`follow`](Self::follow).
    pub fn mount(&self, handle: &Handle) -> MountedAgent {
        let (gate, path) = (self.gate.clone(), format!("/agents/{}", self.name));
        let pass_cancel_on: PassCancelOn =
            Arc::new(move |head| pass_cancel_on(gate.clone(), head).boxed());
        MountedAgent::new(handle, self.name.clone(), path, self.agent(), pass_cancel_on)
    }

    /// Keeps the served card in step with the agent's own, until it is dropped.
    pub async fn follow(mut self, mounted: MountedAgent) {
        loop {
            sleep(if self.is_up { WHILE_UP } else { WHILE_DOWN }).await;
            let fetched = self.fronted().agent.card().await.ok();
            self.is_up = fetched.is_some();
            if self.is_up && fetched != self.card {
                self.card = fetched;
                mounted.replace(self.agent());
                // Only a start while the agent is down needs the saved card.
                let info = self.fronted().skill.backend.info();
                let _ = agent_card::save(self.gate.store(), info, self.card.as_deref()).await;
            }
        }
    }

    fn fronted(&self) -> &Fronted {
        &self.gate.fronted[&self.name]
    }

    /// The agent's own description and skills. The server adds its addresses, security and
    /// signature. The agent's extensions are left out, since the gate does not speak them.
    fn agent(&self) -> Agent {
        let scope = self.fronted().skill.scope();
        let secrets = self.fronted().secrets(&self.gate.secrets, self.card.as_deref());
        let redacted = self.card.as_ref().map(|card| secrets.scrub(json::to_value(&**card)));
        let agent = match redacted.and_then(|card| json::from_value::<AgentCard>(&card).ok()) {
            Some(card) => {
                let any = |modes: Vec<_>| if modes.is_empty() { vec!["*/*".into()] } else { modes };
                let agent = (self.gate.agent_named(&card.name, &card.description))
                    .version(card.version)
                    .input_modes(any(card.default_input_modes))
                    .output_modes(any(card.default_output_modes));
                let add = |agent: Agent, skill| agent.restricted_skill(skill, &scope);
                card.skills.into_iter().fold(agent, add)
            }
            None => self.gate.agent_named(&self.name, "This agent has not sent its card yet"),
        };
        agent.authorize(move |caller, request| {
            caller.require_scope(&scope)?;
            read_message::check(request)
        })
    }
}

/// Asks the agent to cancel the task that has this one's message. The turn that follows that task
/// then sees how it ends.
async fn pass_cancel_on(gate: Arc<Gate>, head: Head) -> Result<(), Error> {
    let refuse = |problem| Err(Error::new(ErrorKind::TaskNotCancelable, problem));
    let (Some(fronted), Some(task_id)) =
        (gate.fronted.get(&head.owner.agent), agents_task_id(&gate, head).await?)
    else {
        return refuse("the agent has the message, and has named no task that could be canceled");
    };
    let Err(error) = fronted.agent.cancel(&task_id).await else { return Ok(()) };
    let cause = fronted.skill.backend.info().loggable(&error.to_string());
    tracing::info!(agent = fronted.skill.id(), ?cause, "the agent did not take a cancel");
    if error.is_transient() {
        let problem = "the cancel did not reach the agent, whose task may go on; send it again";
        return Err(Error::new(ErrorKind::Unavailable, problem));
    }
    refuse("the agent has the message, and refuses to cancel its task; wait for its outcome")
}

async fn agents_task_id(gate: &Gate, mut head: Head) -> Result<Option<String>, StoreError> {
    let (polls, pause) = NAME_POLLS;
    for _ in 0..polls {
        match head.effects.get(EFFECT) {
            Some(Effect::Done(in_head)) => {
                let result = call_result::load(&gate.storage, &head.id, in_head).await;
                let Ok(Some(CallResult::Answered(result))) = result else { break };
                let Some(Taken::Task(id)) = Taken::in_result(&result) else { break };
                return Ok(Some(id));
            }
            Some(Effect::Started) => sleep(pause).await,
            None => break,
        }
        head = gate.store().head(&head.id).await?.unwrap_or_default();
    }
    Ok(None)
}
