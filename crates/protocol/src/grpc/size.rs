//! Estimating the size of a protobuf message without decoding it.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

/// The decoder stops at this depth too.
const MAX_DEPTH: u32 = 100;
/// An item of a list is one field, and a member of an object is three or four.
const FIELDS_PER_VALUE: usize = 2;
/// The highest number that any request gives to a field that holds a message.
const LAST_FIELD: u32 = 8;

/// About how many JSON values the message decodes to: from half of them to twice as many.
pub fn count_values(message: &[u8]) -> usize {
    let mut fields = 0;
    count_fields(message, MAX_DEPTH, &mut fields);
    fields / FIELDS_PER_VALUE
}

/// Counts length-delimited fields at every depth. With no schema, a string cannot be told from a
/// message, so it is read as one until that fails.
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
