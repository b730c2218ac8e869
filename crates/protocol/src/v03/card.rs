//! One card for both versions.

use serde_json::{Value, json};

use super::rewrite::{Object, each, into_object, rename};
use crate::security::SCHEME_KINDS;
use crate::{AgentCard, Binding, Error, SecurityRequirement, Version, json};

/// A 1.0 card that also has every member that a 0.3 client needs.
pub fn combined(card: &AgentCard) -> Value {
    let mut served = into_object(json::to_value(card));
    let legacy = card
        .supported_interfaces
        .iter()
        .filter(|interface| interface.protocol_version == Version::V0_3.name());
    let interfaces: Vec<_> = legacy
        .map(|interface| json!({ "url": interface.url, "transport": interface.protocol_binding }))
        .collect();
    if let Some(first) = interfaces.first() {
        served.extend(into_object(json!({
            "url": first["url"],
            "preferredTransport": first["transport"],
            "protocolVersion": "0.3.0",
            "additionalInterfaces": interfaces,
        })));
    }
    served.extend(
        card.capabilities
            .extended_agent_card
            .map(|offered| ("supportsAuthenticatedExtendedCard".into(), offered.into())),
    );
    each(&mut served, "securitySchemes", |schemes| {
        schemes.values_mut().filter_map(Value::as_object_mut).for_each(add_flat_scheme)
    });
    add_security(&mut served);
    each(&mut served, "skills", add_security);
    served.into()
}

/// Adds 0.3's flat form to a 1.0 security scheme. Every field is copied, because otherwise the
/// Python 0.3 client reads a bearer scheme as mutual TLS.
fn add_flat_scheme(scheme: &mut Object) {
    let found = SCHEME_KINDS
        .into_iter()
        .find_map(|(member, _, kind)| Some((scheme.get(member)?.clone(), kind)));
    if let Some((body, kind)) = found {
        scheme.insert("type".into(), kind.into());
        scheme.extend(into_object(body));
        rename(scheme, "location", "in");
    }
}

fn add_security(holder: &mut Object) {
    if let Some(Ok(requirements)) =
        holder.get("securityRequirements").map(json::from_value::<Vec<SecurityRequirement>>)
    {
        holder.insert(
            "security".into(),
            requirements.iter().map(|requirement| json!(requirement.schemes)).collect(),
        );
    }
}

/// Reads a card of either version, or of both. Where both say something, 1.0 wins.
pub fn read(served: &Value) -> Result<AgentCard, Error> {
    let mut card = into_object(served.clone());
    if served["supportedInterfaces"].get(0).is_none() && served["url"].is_string() {
        let transport = served["preferredTransport"].as_str().unwrap_or(Binding::JsonRpc.name());
        let preferred = json!({ "url": served["url"], "transport": transport });
        let others = served["additionalInterfaces"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|interface| **interface != preferred);
        let version = served["protocolVersion"].as_str().unwrap_or(Version::V0_3.name());
        let interface = |legacy: &Value| {
            json!({
                "url": legacy["url"],
                "protocolBinding": legacy["transport"],
                "protocolVersion": version,
            })
        };
        card.insert(
            "supportedInterfaces".into(),
            std::iter::once(&preferred).chain(others).map(interface).collect(),
        );
    }
    read_security(&mut card);
    each(&mut card, "skills", read_security);
    let mut card: AgentCard = json::from_value(&card.into())?;
    let extended = &mut card.capabilities.extended_agent_card;
    *extended = extended.or(served["supportsAuthenticatedExtendedCard"].as_bool());
    Ok(card)
}

fn read_security(holder: &mut Object) {
    if let Some(Value::Array(legacy)) = holder.remove("security") {
        holder
            .entry("securityRequirements")
            .or_insert(legacy.into_iter().map(|schemes| json!({ "schemes": schemes })).collect());
    }
}
