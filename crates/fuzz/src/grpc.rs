//! The model in protobuf.

use a2a_pb::protojson as pb;
use countersign_protocol::{Operation, grpc, json};
use prost::Message;

use crate::limits::MAX_DEPTH;

pub fn run(input: &[u8]) {
    assert!(grpc::count_values(input) <= input.len());
    for &operation in Operation::ALL {
        if let Ok(call) = grpc::decode_call(operation, input.to_vec().into(), MAX_DEPTH) {
            let again = grpc::encode_call(&call).expect("what was read can be written");
            assert_eq!(grpc::decode_call(operation, again, MAX_DEPTH), Ok(call));
        }
        if let Ok(reply) = grpc::decode_reply(operation, input.to_vec().into(), MAX_DEPTH) {
            let _ = grpc::encode_reply(operation, reply);
        }
    }
    let through_json = || {
        let mut value = serde_json::to_value(pb::SendMessageRequest::decode(input).ok()?).ok()?;
        json::whole_doubles_to_integers(&mut value);
        json::check_value_depth(&value, MAX_DEPTH).ok()?;
        Operation::Send.call_from_value(&value).ok()
    };
    assert_eq!(
        grpc::decode_call(Operation::Send, input.to_vec().into(), MAX_DEPTH).ok(),
        through_json()
    );
}
