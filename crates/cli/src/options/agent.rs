//! The options that name an agent, and say how far to trust it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use countersign_client::{Client, ClientBuilder, Trust, VerifiedCard, with_scheme};
use countersign_gate::settings::Span;
use countersign_mcp::PATH as MCP_PATH;
use countersign_protocol::{Binding, SecurityScheme, TaskState, Version, header};
use countersign_trust::http::ClientTls;

use super::artifacts::ArtifactChecks;
use crate::failure::{Failure, Result};
use crate::files::{read_json, read_keys, read_secret};
use crate::{logins, print};

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Agent")]
pub struct Agent {
    /// The agent: a host, a URL, or a card in a file
    #[arg(short, long, global = true, value_name = "URL", env = "A2ACLI_AGENT_CARD")]
    pub agent_card: Option<String>,
    /// A bearer token. Other users can see arguments, so prefer the variable
    #[arg(
        long,
        global = true,
        value_name = "TOKEN",
        env = "A2ACLI_BEARER",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    bearer: Option<String>,
    /// An API key, sent in the header that the card names
    #[arg(
        long,
        global = true,
        value_name = "KEY",
        env = "A2ACLI_API_KEY",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    api_key: Option<String>,
    /// A client certificate chain, in PEM
    // Here and below, `allow_hyphen_values` takes a pasted PEM as the value. Otherwise the usage
    // error would quote it.
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        requires = "cert_key",
        allow_hyphen_values = true
    )]
    cert: Option<PathBuf>,
    /// That certificate's key, in PEM
    #[arg(long, global = true, value_name = "FILE", requires = "cert", allow_hyphen_values = true)]
    cert_key: Option<PathBuf>,
    /// Trust the authorities in this PEM file too
    #[arg(long, global = true, value_name = "FILE", allow_hyphen_values = true)]
    cacert: Option<PathBuf>,
    /// A header to send with each call
    #[arg(long, global = true, value_name = "NAME:VALUE")]
    svc_param: Vec<String>,
    /// A binding to use: jsonrpc, rest or grpc. Repeat it to give an order
    #[arg(long, global = true, value_name = "BINDING", value_parser = binding)]
    transport: Vec<Binding>,
    /// The one version of A2A to speak: 1.0 or 0.3
    #[arg(
        long,
        global = true,
        value_name = "VERSION",
        env = "A2ACLI_A2A_VERSION",
        value_parser = version
    )]
    a2a_version: Option<Version>,
    /// Refuse a card that is not signed
    #[arg(long, global = true)]
    require_signed: bool,
    /// Require a signature by one of these keys
    #[arg(long, global = true, value_name = "FILE_OR_URL", allow_hyphen_values = true)]
    jwks: Option<String>,
    /// Allow only these hosts, such as *.example.com, for the card and its interfaces
    #[arg(long, global = true, value_name = "DOMAIN")]
    allow_domain: Vec<String>,
    /// Allow plain HTTP to other machines
    #[arg(long, global = true)]
    allow_http: bool,
    /// Give up after this long, such as 90s
    #[arg(long, global = true, value_name = "DURATION", env = "A2ACLI_TIMEOUT")]
    timeout: Option<Span>,
    /// Whether the saved sign-in to use is the one for `/mcp`.
    #[arg(skip)]
    is_for_mcp: bool,
    /// Only the commands that receive artifacts have these.
    #[arg(skip)]
    pub checks: ArtifactChecks,
}

fn binding(name: &str) -> Result<Binding, &'static str> {
    Binding::from_name(name)
        .or(name.eq_ignore_ascii_case("rest").then_some(Binding::Rest))
        .ok_or("use jsonrpc, rest or grpc")
}

fn version(name: &str) -> Result<Version, &'static str> {
    Version::from_name(name).ok_or("use 1.0 or 0.3")
}

impl Agent {
    pub fn at(url: &str, token: &str) -> Self {
        Self { agent_card: Some(url.into()), bearer: Some(token.into()), ..Self::default() }
    }

    /// Adapts these options to the gate's `/mcp`, which takes other tokens than its other routes
    /// do.
    pub fn for_mcp(self, token: Option<String>) -> Self {
        Self { is_for_mcp: true, bearer: token.or(self.bearer), ..self }
    }

    /// Narrows these options to one interface. `None` if `--transport` or `--a2a-version` excludes
    /// it.
    pub fn for_interface(&self, binding: Binding, version: Version) -> Option<Self> {
        let allowed = (self.transport.is_empty() || self.transport.contains(&binding))
            && self.a2a_version.is_none_or(|wanted| wanted == version);
        allowed.then(|| Self {
            transport: vec![binding],
            a2a_version: Some(version),
            ..self.clone()
        })
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.timeout.map(|span| span.0)
    }

    /// Runs a command within `--timeout`.
    pub async fn within_timeout(&self, command: impl Future<Output = Result>) -> Result {
        let Some(limit) = self.timeout() else { return command.await };
        let late = |_| {
            Failure::timed_out(format!("gave up after {limit:?}"))
                .hint("a task goes on without us; `countersign task list` finds it")
        };
        tokio::time::timeout(limit, command).await.map_err(late)?
    }

    pub fn trust(&self) -> Result<Trust> {
        let mut trust = self.allow_domain.iter().fold(Trust::default(), Trust::allow_domain);
        trust = match &self.jwks {
            Some(url) if url.contains("://") => trust.jwks_url(url),
            Some(path) => trust.pin(read_keys(path.as_ref()).map_err(Failure::usage)?),
            None => trust,
        };
        if self.require_signed {
            trust = trust.require_signed();
        }
        if self.signed_in_at().is_some() {
            trust = trust.same_origin();
        }
        if self.allow_http {
            trust = trust.allow_http();
        }
        if let Some(version) = self.a2a_version {
            trust = trust.versions([version]);
        }
        Ok(trust)
    }

    /// The card's file, if the agent is named by one.
    fn card_file(&self) -> Option<PathBuf> {
        let reference = self.agent_card.as_deref()?;
        let is_path = !reference.contains("://")
            && (Path::new(reference).is_file() || reference.starts_with(['.', '/']));
        reference.strip_prefix("file://").or(is_path.then_some(reference)).map(PathBuf::from)
    }

    /// The OAuth resource under which a sign-in is saved: the agent's origin, or its `/mcp`.
    pub fn resource(&self) -> Option<String> {
        let reference = self.agent_card.as_deref().filter(|_| self.card_file().is_none())?;
        let origin = with_scheme(reference).ok()?.origin().ascii_serialization();
        Some(origin + if self.is_for_mcp { MCP_PATH } else { "" })
    }

    pub fn tls(&self) -> Result<ClientTls> {
        let read = |file: &Option<PathBuf>, flag| {
            file.as_deref().map(|file| read_secret(file, flag)).transpose().map_err(Failure::usage)
        };
        let identity = read(&self.cert, "--cert")?
            .zip(read(&self.cert_key, "--cert-key")?)
            .map(|(chain, key)| format!("{chain}\n{key}").into());
        Ok(ClientTls {
            identity,
            roots: read(&self.cacert, "--cacert")?.unwrap_or_default().into(),
        })
    }

    /// A client with no token or key yet.
    pub fn anonymous(&self) -> Result<ClientBuilder> {
        let reference = self.agent_card.as_deref().ok_or_else(|| {
            Failure::usage("no agent is named").hint("pass -a URL, or set A2ACLI_AGENT_CARD")
        })?;
        let builder = match self.card_file() {
            Some(path) => Client::builder_from_card(read_json(&path)?),
            None => Client::builder(reference),
        };
        let ClientTls { identity, roots } = self.tls()?;
        let mut builder = builder.root_certificates(roots);
        if let Some(pem) = &identity {
            builder = builder.client_certificate(pem, "");
        }
        let builder = builder.trust(self.trust()?).artifacts(self.checks.policy());
        Ok(self.transport.iter().copied().fold(builder, ClientBuilder::binding))
    }

    /// The resource whose saved sign-in to use. `None` if there is none, or a credential was given.
    fn signed_in_at(&self) -> Option<String> {
        let has_header = self
            .svc_param
            .iter()
            .any(|param| param.to_lowercase().trim_start().starts_with("authorization"));
        let has_other =
            self.bearer.is_some() || self.api_key.is_some() || self.cert.is_some() || has_header;
        self.resource().filter(|resource| !has_other && logins::exists(resource))
    }

    /// The headers that carry the user's credential and parameters.
    pub async fn headers(&self) -> Result<Vec<(String, String)>> {
        let mut headers = Vec::new();
        for param in &self.svc_param {
            let (name, value) = param
                .split_once(':')
                .ok_or_else(|| Failure::usage("--svc-param takes NAME:VALUE"))?;
            headers.push((name.trim().into(), value.trim().into()));
        }
        let bearer = match self.signed_in_at() {
            Some(origin) => logins::token(&origin).await?,
            None => self.bearer.clone(),
        };
        headers.extend(
            bearer.map(|token| ("authorization".into(), format!("Bearer {}", token.trim()))),
        );
        if let Some(key) = &self.api_key {
            let card = self.anonymous()?.card().await?;
            let header = card.card().security_schemes.values().find_map(|scheme| match scheme {
                SecurityScheme::ApiKey(scheme) if scheme.location == "header" => {
                    Some(scheme.name.clone())
                }
                _ => None,
            });
            headers.push((
                header.ok_or_else(|| Failure::usage("the card names no header for an API key"))?,
                key.trim().into(),
            ));
        }
        Ok(headers)
    }

    pub async fn builder(&self) -> Result<ClientBuilder> {
        // These commands understand a wait for approval, whichever caller's token they are given.
        let builder =
            self.anonymous()?.header(header::WAITING_STATE, TaskState::AuthRequired.name());
        let headers = self.headers().await?.into_iter();
        Ok(headers.fold(builder, |builder, (name, value)| builder.header(name, value)))
    }

    pub async fn connect(&self) -> Result<Client> {
        let client = self.builder().await?.connect().await?;
        warn_if_unsigned(&client.card());
        Ok(client)
    }
}

fn warn_if_unsigned(card: &VerifiedCard) {
    if card.signature().is_none() {
        print::warn("the agent's card is not signed; pass --require-signed to refuse such cards");
    }
}
