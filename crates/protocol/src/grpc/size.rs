//! Sizing up a protobuf message without decoding it.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

/// The decoder stops at this depth too.
const MAX_DEPTH: u32 = 100;
/// An item of a list is one field, and a member of an object is three or four.
const FIELDS_PER_VALUE: usize = 2;
/// No message of a request has a higher number for a field that holds another message.
const LAST_FIELD: u32 = 8;

/// About how many JSON values the message decodes to: from half of them to twice as many.
pub fn count_values(message: &[u8]) -> usize {
    let mut fields = 0;
    count_fields(message, MAX_DEPTH, &mut fields);
    fields / FIELDS_PER_VALUE
}

/// With no schema, a string looks like a message until it stops making sense as one.
fn count_fields(mut message: &[u8], depth: u32, fields: &mut usize) -> Option<()> {
    while !message.is_empty() {
        let (number, kind) = decode_key(&mut message).ok()?;
        if kind != WireType::LengthDelimited {
            skip_field(kind, number, &mut message, DecodeContext::default()).ok()?;
            continue;
        }
        let length = usize::try_from(decode_varint(&mut message).ok()?).ok()?;
        let (inner, rest) = message.split_at_checked(length)?;
        if number <= LAST_FIELD {
            *fields += 1;
            depth.checked_sub(1).and_then(|depth| count_fields(inner, depth, fields));
        }
        message = rest;
    }
    Some(())
}
