//! Checks our JSON against types generated from the normative proto, and against the shapes that
//! other implementations send.

use a2a_pb::protojson as pb;
use countersign_a2a::model::{SecurityRequirement, SecurityScheme};
use countersign_protocol::{
    self as ours, AgentCard, Operation, Reply, Timestamp, grpc, json::whole_doubles_to_integers,
    v03,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

type Json = BoxedStrategy<Value>;

fn text() -> Json {
    "[a-z\"\\\\\n é😀]{0,4}".prop_map(Value::from).boxed()
}

fn flag() -> Json {
    any::<bool>().prop_map(Value::from).boxed()
}

fn count() -> Json {
    (0..3).prop_map(Value::from).boxed()
}

fn list(item: Json) -> Json {
    prop::collection::vec(item, 0..3).prop_map(Value::from).boxed()
}

fn map(value: Json) -> Json {
    prop::collection::vec(("[a-c]", value), 1..3)
        .prop_map(|members| members.into_iter().collect())
        .boxed()
}

fn among(values: Vec<&'static str>) -> Json {
    prop::sample::select(values).prop_map(Value::from).boxed()
}

fn any_json() -> Json {
    let leaf = prop_oneof![
        Just(Value::Null),
        flag(),
        text(),
        any::<i32>().prop_map(Value::from),
        any::<i16>().prop_map(|n| json!(f64::from(n) + 0.5))
    ];
    leaf.prop_recursive(3, 8, 3, |inner| prop_oneof![list(inner.clone()), map(inner)]).boxed()
}

/// Generates an object. Members whose names end in `!` are always present, and the others are
/// optional.
fn object(members: Vec<(&'static str, Json)>) -> Json {
    let chosen = members.into_iter().map(|(name, value)| {
        (value, any::<bool>()).prop_map(move |(value, set)| {
            (set || name.ends_with('!')).then(|| (name.trim_end_matches('!'), value))
        })
    });
    chosen.collect::<Vec<_>>().prop_map(|members| members.into_iter().flatten().collect()).boxed()
}

macro_rules! object {
    ($($name:literal: $value:expr),* $(,)?) => { object(vec![$(($name, $value)),*]) };
}

fn part() -> Json {
    let contents = [
        ("text!", text()),
        ("url!", text()),
        ("data!", any_json()),
        ("raw!", among(vec!["", "AP8=", "+/+/"])),
    ];
    let parts = contents.map(|content| {
        object(vec![
            content,
            ("metadata", map(any_json())),
            ("filename", text()),
            ("mediaType", text()),
        ])
    });
    prop::strategy::Union::new(parts).boxed()
}

fn message() -> Json {
    object! {
        "messageId": text(),
        "contextId": text(),
        "taskId": text(),
        "role!": among(vec!["ROLE_USER", "ROLE_AGENT"]),
        "parts": list(part()),
        "metadata": map(any_json()),
        "extensions": list(text()),
        "referenceTaskIds": list(text()),
    }
}

fn artifact() -> Json {
    object! {
        "artifactId": text(),
        "name": text(),
        "description": text(),
        "parts": list(part()),
        "metadata": map(any_json()),
        "extensions": list(text()),
    }
}

fn state() -> Json {
    among(ours::TaskState::ALL.iter().map(|state| state.wire_name()).collect())
}

fn time() -> Json {
    (0..4_000_000_000_000_i64).prop_map(|millis| json!(Timestamp::from_millis(millis))).boxed()
}

fn status() -> Json {
    object! { "state": state(), "message": message(), "timestamp": time() }
}

fn task() -> Json {
    object! {
        "id": text(),
        "contextId": text(),
        "status!": status(),
        "artifacts": list(artifact()),
        "history": list(message()),
        "metadata": map(any_json()),
    }
}

fn event() -> Json {
    prop_oneof![
        object! { "task!": task() },
        object! { "message!": message() },
        object! {
            "statusUpdate!": object! {
                "taskId": text(),
                "contextId": text(),
                "status!": status(),
                "metadata": map(any_json()),
            },
        },
        object! {
            "artifactUpdate!": object! {
                "taskId": text(),
                "contextId": text(),
                "artifact!": artifact(),
                "append": flag(),
                "lastChunk": flag(),
                "metadata": map(any_json()),
            },
        },
    ]
    .boxed()
}

fn push_config() -> Json {
    object! {
        "tenant": text(),
        "id": text(),
        "taskId": text(),
        "url": text(),
        "token": text(),
        "authentication": object! { "scheme": text(), "credentials": text() },
    }
}

fn send_request() -> Json {
    let configuration = object! {
        "acceptedOutputModes": list(text()),
        "taskPushNotificationConfig": push_config(),
        "historyLength!": count(),
        "returnImmediately": flag(),
    };
    object! {
        "tenant": text(),
        "message!": message(),
        "configuration": configuration,
        "metadata": map(any_json()),
    }
}

fn card() -> Json {
    let flows = prop_oneof![
        object! {
            "authorizationCode!": object! {
                "authorizationUrl": text(),
                "tokenUrl": text(),
                "refreshUrl": text(),
                "scopes": map(text()),
                "pkceRequired": flag(),
            },
        },
        object! {
            "clientCredentials!": object! {
                "tokenUrl": text(),
                "refreshUrl": text(),
                "scopes": map(text()),
            },
        },
        object! {
            "deviceCode!": object! {
                "deviceAuthorizationUrl": text(),
                "tokenUrl": text(),
                "scopes": map(text()),
            },
        },
    ];
    let scheme = prop_oneof![
        object! {
            "apiKeySecurityScheme!": object! {
                "description": text(),
                "location": text(),
                "name": text(),
            },
        },
        object! {
            "httpAuthSecurityScheme!": object! {
                "description": text(),
                "scheme": text(),
                "bearerFormat": text(),
            },
        },
        object! {
            "oauth2SecurityScheme!": object! {
                "description": text(),
                "flows!": flows.boxed(),
                "oauth2MetadataUrl": text(),
            },
        },
        object! {
            "openIdConnectSecurityScheme!": object! {
                "description": text(),
                "openIdConnectUrl": text(),
            },
        },
        object! { "mtlsSecurityScheme!": object! { "description": text() } },
    ];
    let requirements = || list(object! { "schemes": map(object! { "list": list(text()) }) });
    let extension = object! {
        "uri": text(),
        "description": text(),
        "required": flag(),
        "params": map(any_json()),
    };
    let skill = object! {
        "id": text(),
        "name": text(),
        "description": text(),
        "tags": list(text()),
        "examples": list(text()),
        "inputModes": list(text()),
        "outputModes": list(text()),
        "securityRequirements": requirements(),
    };
    object! {
        "name": text(),
        "description": text(),
        "version": text(),
        "documentationUrl": text(),
        "iconUrl": text(),
        "supportedInterfaces": list(object! {
            "url": text(),
            "protocolBinding": text(),
            "tenant": text(),
            "protocolVersion": text(),
        }),
        "provider": object! { "url": text(), "organization": text() },
        "capabilities!": object! {
            "streaming": flag(),
            "pushNotifications": flag(),
            "extensions": list(extension),
            "extendedAgentCard": flag(),
        },
        "securitySchemes": map(scheme.boxed()),
        "securityRequirements": requirements(),
        "defaultInputModes": list(text()),
        "defaultOutputModes": list(text()),
        "skills": list(skill),
        "signatures": list(object! {
            "protected": text(),
            "signature": text(),
            "header": map(any_json()),
        }),
    }
}

/// Checks both directions. The generated type must parse our JSON to the same value as `original`,
/// and our type must parse the generated type's JSON to the same value as `original`.
fn agree<Ours, Proto>(original: &Value) -> Result<(), TestCaseError>
where
    Ours: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug,
    Proto: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug,
{
    let ours = Ours::deserialize(original)?;
    let proto = Proto::deserialize(original)?;
    prop_assert_eq!(&Proto::deserialize(json!(ours))?, &proto);
    let mut protos_json = json!(proto);
    whole_doubles_to_integers(&mut protos_json);
    prop_assert_eq!(Ours::deserialize(protos_json)?, ours);
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn events_agree_with_the_proto(event in event()) {
        agree::<ours::StreamResponse, pb::StreamResponse>(&event)?;
    }

    #[test]
    fn converting_protobuf_directly_agrees_with_going_through_json(
        event in event(),
        send in send_request(),
        max_depth in 1..9_usize,
    ) {
        let event = ours::StreamResponse::deserialize(&event)?;
        let expected = pb::StreamResponse::deserialize(json!(event))?;
        let encoded = grpc::encode_reply(Operation::Subscribe, Reply::Event(event))?;
        prop_assert_eq!(pb::StreamResponse::decode(encoded)?, expected);

        let proto = pb::SendMessageRequest::deserialize(&send)?;
        let fits = ours::json::check_value_depth(&json!(proto), max_depth).is_ok();
        let expected = Operation::Send.call_from_value(&send).ok().filter(|_| fits);
        let decoded = grpc::decode_call(Operation::Send, proto.encode_to_vec().into(), max_depth);
        prop_assert_eq!(decoded.ok(), expected);
    }

    #[test]
    fn cards_agree_with_the_proto(card in card()) {
        agree::<AgentCard, pb::AgentCard>(&card)?;
    }

    #[test]
    fn requests_and_pages_agree_with_the_proto(
        send in send_request(),
        listing in object! {
            "tenant": text(),
            "contextId": text(),
            "status": state(),
            "pageSize": count(),
            "pageToken": text(),
            "historyLength": count(),
            "statusTimestampAfter": time(),
            "includeArtifacts": flag(),
        },
        page in object! {
            "tasks": list(task()),
            "nextPageToken": text(),
            "pageSize": count(),
            "totalSize": count(),
        },
        configs in object! { "configs": list(push_config()), "nextPageToken": text() },
    ) {
        agree::<ours::SendMessageRequest, pb::SendMessageRequest>(&send)?;
        agree::<ours::ListTasksRequest, pb::ListTasksRequest>(&listing)?;
        agree::<ours::ListTasksResponse, pb::ListTasksResponse>(&page)?;
        agree::<ours::ListPushConfigsResponse, pb::ListTaskPushNotificationConfigsResponse>(
            &configs,
        )?;
    }

    #[test]
    fn the_combined_card_reads_back_as_the_card_that_it_was_made_from(card in card()) {
        let card: AgentCard = serde_json::from_value(card)?;
        prop_assert_eq!(v03::card::read(&v03::card::combined(&card))?, card);
    }
}

#[test]
fn timestamps_are_read_in_each_spelling_and_written_in_one() {
    for text in [
        "2026-01-31T09:30:00.123Z",
        "2026-01-31T09:30:00.123456+00:00",
        "2026-01-31T09:30:00.123456",
        "2026-01-31T10:30:00.123+01:00",
    ] {
        assert_eq!(text.parse::<Timestamp>().unwrap().to_string(), "2026-01-31T09:30:00.123Z");
    }
    assert_eq!(Timestamp::from_millis(0).to_string(), "1970-01-01T00:00:00.000Z");
}

#[test]
fn a_card_with_absent_or_null_members_is_read_and_written_with_the_required_ones() {
    for (skills, written) in [
        (json!(null), json!([])),
        (json!([]), json!([])),
        (
            json!([{ "id": "s", "tags": null }]),
            json!([{ "id": "s", "name": "", "description": "", "tags": [] }]),
        ),
    ] {
        let card: AgentCard =
            serde_json::from_value(json!({ "name": "a", "skills": skills })).unwrap();
        assert_eq!((&json!(card)["skills"], &json!(card)["capabilities"]), (&written, &json!({})));
    }
}

#[test]
fn scopes_and_schemes_are_read_alike_in_every_shape() {
    for (scopes, expected) in [
        (json!({ "list": ["r"] }), vec!["r".to_owned()]),
        (json!(["r"]), vec!["r".into()]),
        (json!({}), vec![]),
    ] {
        assert_eq!(
            serde_json::from_value::<SecurityRequirement>(json!({ "schemes": { "s": scopes } }))
                .unwrap(),
            SecurityRequirement::new("s", expected)
        );
    }
    let key = json!({ "location": "header", "name": "X-Key" });
    for shape in [
        json!({ "apiKeySecurityScheme": key }),
        json!({ "type": "apiKey", "in": "header", "name": "X-Key" }),
        json!({ "apiKeySecurityScheme": key, "type": "apiKey", "in": "header", "name": "X-Key" }),
        json!({ "scheme": { "$case": "apiKeySecurityScheme", "value": key } }),
    ] {
        assert_eq!(
            json!(serde_json::from_value::<SecurityScheme>(shape).unwrap()),
            json!({ "apiKeySecurityScheme": key })
        );
    }
}
