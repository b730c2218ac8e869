//! Fetching an agent's card, and making a client from it that calls only the configured address.
//!
//! A card often names an address that only its agent can reach, such as `localhost:8000`. And
//! whatever it names, the gate's credential must go nowhere but to the operator's `url`.

use std::time::Duration;

use countersign_client::{Client, Trust};
use countersign_protocol::{
    AgentCard, AgentInterface, Binding, CARD_PATH, Version, header, json, v03,
};
use countersign_trust::http::{describe, is_loopback, read_body};
use http::{HeaderMap, StatusCode};
use serde_json::Value;
use url::{Position, Url};

const LEGACY_CARD_PATH: &str = "/.well-known/agent.json";
const MAX_CARD_BYTES: usize = 1 << 20;
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);

/// The card at `url`, if that names a JSON file, or else below it.
pub(super) async fn fetch(
    http: &reqwest::Client,
    url: &Url,
    headers: &HeaderMap,
) -> Result<AgentCard, String> {
    let is_cards_own = url.path().ends_with(".json");
    let paths = if is_cards_own { &[""][..] } else { &[CARD_PATH, LEGACY_CARD_PATH] };
    for path in paths {
        let mut at = url.clone();
        at.set_path(&format!("{}{path}", url.path().trim_end_matches('/')));
        let request = http.get(at).headers(headers.clone()).timeout(FETCH_TIMEOUT);
        let sent = request.header(header::VERSION, Version::V1_0.name()).send().await;
        let response = sent.map_err(describe)?;
        match response.status() {
            StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => continue,
            status if !status.is_success() => return Err(format!("its card answered {status}")),
            _ => {}
        }
        let body = read_body(response, MAX_CARD_BYTES).await.map_err(describe)?;
        let served = body.and_then(|body| json::parse::<Value>(&body, json::DEFAULT_MAX_DEPTH));
        let card = served.and_then(|served| v03::card::read(&served));
        return card.map_err(|error| format!("its card cannot be read: {error}"));
    }
    Err(format!("it has no card at its `url`, nor at {CARD_PATH} below that"))
}

/// A client for the card's interfaces, each moved to the configured address.
pub(super) async fn client(card: &AgentCard, url: &Url) -> Result<Client, String> {
    let mut card = card.clone();
    card.signatures.clear();
    for interface in &mut card.supported_interfaces {
        interface.url = relocated(interface, url).into();
    }
    // The config has checked that plain HTTP is allowed for this address.
    let builder = Client::builder_from_card(json::to_value(&card))
        .trust(Trust::default().allow_http().allow_version_fallback())
        .binding(Binding::JsonRpc)
        .binding(Binding::Rest)
        .binding(Binding::Grpc);
    builder.connect().await.map_err(|error| error.to_string())
}

fn stated_url(interface: &AgentInterface) -> Option<Url> {
    let has_scheme = interface.url.contains("://");
    Url::parse(&format!("{}{}", if has_scheme { "" } else { "http://" }, interface.url)).ok()
}

/// The configured scheme, host and port, with the interface's path. An interface with no path is at
/// the configured URL itself. gRPC keeps its own port, since few servers share one with HTTP.
fn relocated(interface: &AgentInterface, configured: &Url) -> Url {
    let mut url = configured.clone();
    let base = configured.path().split("/.well-known/").next().unwrap_or_default();
    url.set_path(if base.ends_with(".json") { "/" } else { base });
    let Some(stated) = stated_url(interface) else { return url };
    if Binding::from_name(&interface.protocol_binding) == Some(Binding::Grpc) {
        let _ = url.set_port(stated.port_or_known_default());
        url.set_path("/");
    } else if stated.path() != "/" || stated.origin() == configured.origin() {
        url.set_path(stated.path());
    }
    url
}

/// The ways in which the agent may write its own address.
pub(super) fn addresses(card: Option<&AgentCard>, configured: &Url) -> Vec<String> {
    let interfaces = card.iter().flat_map(|card| &card.supported_interfaces);
    let urls = interfaces.filter_map(stated_url).chain([configured.clone()]);
    // A bare host name, such as `billing`, may be an ordinary word.
    let written = |url: Url| match url.port() {
        Some(port) if is_loopback(&url) => {
            ["localhost", "127.0.0.1", "[::1]", url.host_str().unwrap_or_default()]
                .map(|host| format!("{host}:{port}"))
                .into()
        }
        Some(_) => vec![url[Position::BeforeHost..Position::AfterPort].to_owned()],
        None => vec![url.origin().ascii_serialization()],
    };
    urls.flat_map(written).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_chooses_the_path_and_never_the_host() {
        for (configured, binding, stated, expected) in [
            (
                "http://billing:9000",
                Binding::JsonRpc,
                "http://localhost:8000/",
                "http://billing:9000/",
            ),
            ("https://a.example", Binding::Rest, "http://other.example/v", "https://a.example/v"),
            ("https://a.example/b", Binding::JsonRpc, "http://0.0.0.0:80", "https://a.example/b"),
            ("https://a.example/b", Binding::JsonRpc, "https://a.example", "https://a.example/"),
            (
                "https://a.example",
                Binding::JsonRpc,
                "https://x@b.example//c",
                "https://a.example//c",
            ),
            ("https://a.example", Binding::Grpc, "other.example:50051", "https://a.example:50051/"),
            ("https://a.example/b", Binding::JsonRpc, "", "https://a.example/b"),
            (
                "https://a.example/b/.well-known/agent.json",
                Binding::JsonRpc,
                "http://localhost/",
                "https://a.example/b",
            ),
        ] {
            let interface = AgentInterface::new(stated, binding, Version::V1_0);
            assert_eq!(relocated(&interface, &configured.parse().unwrap()).as_str(), expected);
        }
    }
}
