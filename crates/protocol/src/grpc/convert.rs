//! Converting between protobuf bytes, the generated types and JSON.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, ErrorKind, json};

pub(super) fn from_json<T: DeserializeOwned>(mut value: Value) -> Result<T, Error> {
    // A protobuf `Value` holds only doubles.
    json::for_each_number(&mut value, &mut |number| {
        let large = number.as_f64().filter(|double| double.abs() > i32::MAX.into());
        if let Some(double) = large.and_then(serde_json::Number::from_f64) {
            *number = double;
        }
    });
    T::deserialize(value).map_err(|error| {
        Error::new(ErrorKind::Internal, format!("the value has no protobuf form: {error}"))
    })
}

pub(super) fn to_json(message: impl Serialize) -> Result<Value, Error> {
    let mut value = serde_json::to_value(message)
        .map_err(|error| Error::new(ErrorKind::InvalidParams, error.to_string()))?;
    json::whole_doubles_to_integers(&mut value);
    Ok(value)
}

pub(super) fn decode<T: prost::Message + Default>(bytes: Bytes) -> Result<T, Error> {
    T::decode(bytes).map_err(|error| match error.to_string().contains("recursion limit") {
        true => Error::new(
            ErrorKind::TooLarge,
            "the message is nested deeper than protobuf's limit of 100 levels",
        ),
        false => Error::new(ErrorKind::Parse, "the message is not valid protobuf"),
    })
}
