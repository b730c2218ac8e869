//! The fields that an operator marks secret. No I/O.
//!
//! A plan is masked by position and never by value. Otherwise a requester could hide any part of a
//! call from its approvers, by repeating that part as the secret.

use countersign_engine::gate_api::HIDDEN;
use serde_json::{Map, Value};

/// The paths of secret members. Where a path meets an array and gives no index, it applies to every
/// item.
#[derive(Clone, Debug, Default)]
pub(crate) struct SecretFields(Vec<Vec<String>>);

impl SecretFields {
    /// Each is a member's name, or a pointer if it starts with `/`.
    pub fn new<'a>(names: impl IntoIterator<Item = &'a String>) -> Self {
        let path = |name: &String| match name.strip_prefix('/') {
            Some(pointer) => {
                pointer.split('/').map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
            }
            None => vec![name.clone()],
        };
        Self(names.into_iter().map(path).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The top-level members that are secret, or hold something that is.
    pub fn roots(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|path| path[0].as_str())
    }

    /// Masks the fields, and returns what they held.
    pub fn mask(&self, value: &mut Value) -> Vec<Value> {
        let mut taken = Vec::new();
        self.0.iter().for_each(|path| mask(value, path, &mut taken));
        taken
    }

    /// The same for the members of an object.
    pub fn mask_members(&self, members: &mut Map<String, Value>) -> Vec<Value> {
        let mut object = Value::Object(std::mem::take(members));
        let taken = self.mask(&mut object);
        if let Value::Object(masked) = object {
            *members = masked;
        }
        taken
    }
}

fn mask(value: &mut Value, path: &[String], taken: &mut Vec<Value>) {
    match (path.split_first(), value) {
        (_, Value::Null) => {}
        (Some((step, rest)), Value::Array(items)) => match step.parse::<usize>() {
            Ok(index) => items.get_mut(index).into_iter().for_each(|item| mask(item, rest, taken)),
            Err(_) => items.iter_mut().for_each(|item| mask(item, path, taken)),
        },
        (Some((step, rest)), Value::Object(members)) => {
            members.get_mut(step).into_iter().for_each(|member| mask(member, rest, taken))
        }
        // Text where an object was expected may hold the secret in any form.
        (_, secret) => taken.push(std::mem::replace(secret, HIDDEN.into())),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_is_masked_by_name_by_pointer_and_in_every_item() {
        let fields =
            SecretFields::new(&["a/b", "/users/pin", "/env/key", "absent"].map(String::from));
        let mut value = json!({
            "a/b": { "x": 1 },
            "users": [{ "name": "ann", "pin": 1234 }, { "pin": "p" }],
            "env": "key=k",
            "open": "p",
        });
        assert_eq!(
            fields.mask(&mut value),
            [json!({ "x": 1 }), json!(1234), json!("p"), json!("key=k")]
        );
        assert_eq!(
            value,
            json!({
                "a/b": HIDDEN,
                "users": [{ "name": "ann", "pin": HIDDEN }, { "pin": HIDDEN }],
                "env": HIDDEN,
                "open": "p",
            })
        );
    }
}
