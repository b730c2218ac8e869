//! Reading and writing JSON within limits.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, ErrorKind};

/// The default limit on nesting.
pub const DEFAULT_MAX_DEPTH: usize = 64;
/// The highest limit on nesting that can be set. The parser stops at 128, so this leaves room for
/// the envelopes that a value is later stored and sent in.
const DEPTH_CEILING: usize = 100;
/// The largest integer that a double can tell from its neighbours. JCS and protobuf's `Value` hold
/// numbers as doubles.
pub const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

/// The error for a body or event of more than `max` bytes.
pub fn too_large(what: &str, max: usize) -> Error {
    Error::new(ErrorKind::TooLarge, format!("{what} is larger than the limit of {max} bytes"))
}

/// The error for a request of more than `max` values.
pub fn too_many_values(max: usize) -> Error {
    Error::new(
        ErrorKind::TooLarge,
        format!(
            "the request has more than the limit of {max} JSON values, where an object or an \
             array counts as four"
        ),
    )
}

fn too_deep(max: usize) -> Error {
    Error::new(
        ErrorKind::TooLarge,
        format!("the JSON is nested deeper than the limit of {max} levels"),
    )
}

/// Refuses JSON text that is nested deeper than `max`, without parsing it.
pub fn check_depth(text: &[u8], max: usize) -> Result<(), Error> {
    // Fast path: most texts have too few opening brackets to be too deep, and those are quick to
    // count. `| 0x20` turns `[` into `{`.
    let openers =
        |chunk: &[u8]| chunk.iter().map(|byte| u8::from(byte | 0x20 == b'{')).sum::<u8>() as usize;
    if text.len() <= 4096 && text.chunks(128).map(openers).sum::<usize>() <= max {
        return Ok(());
    }
    let mut depth = 0_usize;
    let mut quoted = false;
    let mut bytes = text.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' if quoted => drop(bytes.next()),
            b'"' => quoted = !quoted,
            b'[' | b'{' if !quoted => depth += 1,
            b']' | b'}' if !quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > max {
            return Err(too_deep(max));
        }
    }
    Ok(())
}

/// The size of JSON text, measured without parsing it. Parsing can make a text of small rows nearly
/// a hundred times larger.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size {
    /// Its length, without the whitespace between tokens.
    pub bytes: usize,
    /// Its values. An object or an array counts as four, so that each unit takes about a hundred
    /// bytes once parsed.
    pub values: usize,
}

impl Size {
    /// Measures any bytes, JSON or not.
    pub fn of(text: &[u8]) -> Self {
        let mut size = Self { bytes: text.len(), values: 1 };
        let mut quoted = false;
        let mut bytes = text.iter();
        while let Some(byte) = bytes.next() {
            match byte {
                b'\\' if quoted => drop(bytes.next()),
                b'"' => quoted = !quoted,
                b'[' | b'{' if !quoted => size.values += 4,
                b',' if !quoted => size.values += 1,
                b' ' | b'\n' | b'\r' | b'\t' if !quoted => size.bytes -= 1,
                _ => {}
            }
        }
        size
    }
}

/// Refuses a value that is nested deeper than `max`.
pub fn check_value_depth(value: &Value, max: usize) -> Result<(), Error> {
    fn fits(value: &Value, depth_left: usize) -> bool {
        match value {
            Value::Array(items) => {
                depth_left > 0 && items.iter().all(|item| fits(item, depth_left - 1))
            }
            Value::Object(members) => {
                depth_left > 0 && members.values().all(|member| fits(member, depth_left - 1))
            }
            _ => true,
        }
    }
    if fits(value, max) { Ok(()) } else { Err(too_deep(max)) }
}

/// Text without the byte-order mark that some editors put first.
pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// Parses JSON text that is nested at most `max_depth` deep. A mismatch names its field.
pub fn parse<'a, T: Deserialize<'a>>(text: &'a [u8], max_depth: usize) -> Result<T, Error> {
    let text = without_bom(text);
    check_depth(text, max_depth.min(DEPTH_CEILING))?;
    serde_json::from_slice(text).map_err(|error| {
        if !error.is_data() {
            return Error::new(ErrorKind::Parse, format!("not valid JSON: {error}"));
        }
        // Tracking the path costs time, so only a failure pays for it.
        let mut deserializer = serde_json::Deserializer::from_slice(text);
        match serde_path_to_error::deserialize::<_, T>(&mut deserializer) {
            Err(located) => mismatch(&located),
            Ok(_) => Error::new(ErrorKind::InvalidParams, error.to_string()),
        }
    })
}

/// Reads a JSON value as `T`. A mismatch names its field.
pub fn from_value<'a, T: Deserialize<'a>>(value: &'a Value) -> Result<T, Error> {
    serde_path_to_error::deserialize(value).map_err(|error| mismatch(&error))
}

fn mismatch(error: &serde_path_to_error::Error<serde_json::Error>) -> Error {
    Error::invalid_field(error.path(), error.inner())
}

/// Our own types as a JSON value. Their maps have string keys, so this cannot fail.
pub fn to_value<T: Serialize>(value: &T) -> Value {
    serde_json::to_value(value).expect("the model's types always serialize")
}

/// Our own types as JSON text. Their maps have string keys, so this cannot fail.
pub fn to_string<T: Serialize>(value: &T) -> String {
    // Most texts fit in this capacity, and growing a buffer costs more than writing them.
    let mut text = Vec::with_capacity(1000);
    serde_json::to_writer(&mut text, value).expect("the model's types always serialize");
    String::from_utf8(text).expect("JSON is text")
}

/// Calls `visit` on every number within `value`.
pub fn for_each_number(value: &mut Value, visit: &mut impl FnMut(&mut serde_json::Number)) {
    match value {
        Value::Number(number) => visit(number),
        Value::Array(items) => items.iter_mut().for_each(|item| for_each_number(item, visit)),
        Value::Object(members) => {
            members.values_mut().for_each(|member| for_each_number(member, visit))
        }
        _ => {}
    }
}

/// Turns `7.0` into `7` throughout. Peers built on protobuf cannot tell the two apart.
pub fn whole_doubles_to_integers(value: &mut Value) {
    for_each_number(value, &mut |number| {
        if let Some(double) = number.as_f64().filter(|_| number.is_f64())
            && double.fract() == 0.0
            && double.abs() <= MAX_SAFE_INTEGER as f64
        {
            *number = (double as i64).into();
        }
    });
}
