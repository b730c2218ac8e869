//! Following a JSON Pointer through JSON text, without building the values that it passes over.

use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

pub(crate) fn follow<'a>(root: &'a RawValue, pointer: &str) -> Option<&'a RawValue> {
    pointer.split('/').skip(1).try_fold(root, |value, step| {
        let step = Step(step.replace("~1", "/").replace("~0", "~"));
        serde_json::Deserializer::from_str(value.get()).deserialize_any(step).ok()?
    })
}

/// A member's name, or an item's index.
struct Step(String);

impl<'de> Visitor<'de> for Step {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some((name, value)) = members.next_entry::<String, _>()? {
            found = if name == self.0 { Some(value) } else { found };
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let index = self.0.parse::<usize>().ok().filter(|index| index.to_string() == self.0);
        let mut found = None;
        for place in 0.. {
            if Some(place) == index {
                found = items.next_element()?;
            } else if items.next_element::<IgnoredAny>()?.is_none() {
                break;
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn it_finds_what_a_pointer_into_the_parsed_value_finds() {
        let value = json!({ "a/b": [1, { "~": null, "": "x" }], "0": true });
        let text = serde_json::value::to_raw_value(&value).unwrap();
        for pointer in [
            "",
            "/0",
            "/a~1b",
            "/a~1b/0",
            "/a~1b/1/~0",
            "/a~1b/1/",
            "/a~1b/2",
            "/a~1b/01",
            "/a~1b/x",
            "/0/0",
            "/none",
        ] {
            let found = follow(&text, pointer)
                .map(|found| serde_json::from_str::<Value>(found.get()).unwrap());
            assert_eq!(found.as_ref(), value.pointer(pointer), "{pointer}");
        }
    }
}
