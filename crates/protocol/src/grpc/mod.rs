//! The gRPC binding's messages and statuses.
//!
//! The model is converted to and from protobuf through its JSON, with types generated from the
//! normative proto. Only the messages that a busy server handles most skip the JSON, in `direct`.

mod codec;
mod convert;
mod direct;
mod errors;
mod messages;
mod size;

pub use self::codec::BytesCodec;
pub use self::errors::{read_status, status};
pub use self::messages::{SERVICE_PATH, decode_call, decode_reply, encode_call, encode_reply};
pub use self::size::count_values;
