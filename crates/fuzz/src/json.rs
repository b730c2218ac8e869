//! The model in JSON, in 1.0 and in 0.3, with its envelopes, cards and keys.

use countersign_protocol::{Operation, Timestamp, json, jsonrpc, rest, v03};
use countersign_trust::KeySet;
use countersign_trust::card::{self, SignatureForm::*};
use serde_json::Value;

use crate::limits::MAX_DEPTH;

pub fn run(input: &[u8]) {
    let _ = jsonrpc::Request::parse(input, MAX_DEPTH, &mut Value::Null);
    let Ok(value) = json::parse::<Value>(input, MAX_DEPTH) else { return };
    json::check_value_depth(&value, MAX_DEPTH).expect("the two measures of depth agree");
    for &operation in Operation::ALL {
        if let Ok(call) = operation.parse_call(input, MAX_DEPTH) {
            assert_eq!(operation.call_from_value(&json::to_value(&call)).as_ref(), Ok(&call));
            let _ = (v03::write_call(&call), rest::Request::new(&call));
        }
        if let Ok(reply) = operation.reply_from_value(&value) {
            assert_eq!(operation.reply_from_value(&json::to_value(&reply)).as_ref(), Ok(&reply));
            v03::rest::write_reply(reply.clone());
            v03::write_reply(reply);
        }
        let _ = v03::read_call(operation, value.as_object().cloned().unwrap_or_default());
        let _ = v03::read_reply(operation, value.clone());
    }
    for path in ["message:send", "tasks/a/pushNotificationConfigs"] {
        let route = v03::rest::find_route("POST", path).expect("it is a route");
        let _ = v03::rest::read_call(route, "", input, MAX_DEPTH);
    }
    for response in [jsonrpc::read_response(value.clone(), 1), rest::read_response(value.clone())] {
        response.err().map(|error| error.retry_after());
    }
    if let Ok(read) = v03::card::read(&value) {
        let keys = KeySet::from_json(input).unwrap_or_default();
        let forms = [Served, Spec, Pruned, Schemeless];
        let _ = card::verify(&value, &read, &keys, &forms, Timestamp::default());
        let _ = (card::key_urls(&read), v03::card::combined(&read));
    }
}
