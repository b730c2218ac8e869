//! Checks on the ids and names that callers choose.

use countersign_protocol::Error;

/// Limits the ids and names that become keys in the store.
const MAX_ID_BYTES: usize = 256;

pub(super) fn check_id(field: &str, id: &str) -> Result<(), Error> {
    if id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
        return Err(Error::invalid_field(
            field,
            format!("it must have at most {MAX_ID_BYTES} bytes and no control characters"),
        ));
    }
    Ok(())
}

pub(super) fn require_id(field: &str, id: &str) -> Result<(), Error> {
    if id.is_empty() {
        Err(Error::invalid_field(field, "it is required"))
    } else {
        check_id(field, id)
    }
}
