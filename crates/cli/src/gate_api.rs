//! A client of a gate's API for approvers.

use std::time::Duration;

use countersign_console::web::{LOGIN_PATH, SignInOffers};
use countersign_console::{APPROVALS_PATH, GRANTS_PATH, RECEIPTS_PATH};
use countersign_gate::approvals::{Ballot, Counted, Grants, Inbox, RequestDetails};
use countersign_gate::display::grant::GrantView;
use countersign_gate::evidence::receipt::Bundle;
use countersign_protocol::{CARD_PATH, Error, ErrorKind, Limits, json};
use countersign_trust::http::{self as guarded, describe};
use reqwest::RequestBuilder;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::failure::{Failure, Result};
use crate::options::Agent;

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Api {
    http: reqwest::Client,
    pub base: String,
    headers: Vec<(String, String)>,
}

impl Api {
    /// Finds the gate through its card, so the token goes only where the trust policy allows.
    pub async fn connect(agent: &Agent) -> Result<Self> {
        let api = Self::anonymous(agent).await?;
        Ok(Self { headers: agent.headers().await?, ..api })
    }

    pub async fn anonymous(agent: &Agent) -> Result<Self> {
        let card = agent.anonymous()?.card().await?;
        let base = card
            .url()
            .and_then(|url| url.strip_suffix(CARD_PATH))
            .ok_or_else(|| Failure::usage("name the gate by its base URL"))?;
        let http = agent
            .tls()?
            .builder()
            .map_err(Failure::usage)?
            .timeout(TIMEOUT)
            .build()
            .map_err(|error| Failure::other(describe(error)))?;
        Ok(Self { http, base: base.into(), headers: Vec::new() })
    }

    pub async fn inbox(&self) -> Result<Inbox> {
        self.send(self.http.get(self.url(APPROVALS_PATH, &[])?)).await
    }

    pub async fn show(&self, task_id: &str) -> Result<RequestDetails> {
        self.send(self.http.get(self.url(APPROVALS_PATH, &[task_id])?)).await
    }

    pub async fn decide(&self, task_id: &str, ballot: &Ballot) -> Result<Counted> {
        let url = self.url(APPROVALS_PATH, &[task_id, "decision"])?;
        self.send(self.http.post(url).json(ballot)).await
    }

    pub async fn grants(&self) -> Result<Grants> {
        self.send(self.http.get(self.url(GRANTS_PATH, &[])?)).await
    }

    pub async fn revoke(&self, grant_id: &str) -> Result<GrantView> {
        self.send(self.http.delete(self.url(GRANTS_PATH, &[grant_id])?)).await
    }

    pub async fn receipt(&self, task_id: &str) -> Result<Bundle> {
        self.send(self.http.get(self.url(RECEIPTS_PATH, &[task_id])?)).await
    }

    pub async fn sign_in_offers(&self) -> Result<SignInOffers> {
        self.send(self.http.get(self.url(LOGIN_PATH, &[])?)).await
    }

    pub fn url(&self, path: &str, steps: &[&str]) -> Result<Url> {
        let mut url = Url::parse(&format!("{}{path}", self.base)).map_err(Failure::usage)?;
        url.path_segments_mut()
            .map_err(|()| Failure::usage("the gate's address is not a URL"))?
            .extend(steps);
        Ok(url)
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let request =
            self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let no_answer =
            |error| Failure::unreachable(format!("no answer from the gate: {}", describe(error)));
        let response = request.send().await.map_err(no_answer)?;
        let status = response.status();
        let body = guarded::read_body(response, Limits::default().max_bytes)
            .await
            .map_err(no_answer)??;
        let body: Value = json::parse(&body, usize::MAX).unwrap_or_default();
        match (body["error"]["reason"].as_str(), body["error"]["message"].as_str()) {
            (_, Some(message)) if status == 401 => {
                Err(Error::new(ErrorKind::Unauthenticated, message).into())
            }
            (Some(reason), Some(message)) => Err(Failure::with_code(reason, message)),
            _ => json::from_value(&body).map_err(|_| {
                Failure::other(format!(
                    "the agent answered {status}, and not as a Countersign gate does"
                ))
            }),
        }
    }
}
