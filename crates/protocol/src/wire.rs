//! ProtoJSON rules, stated once for every type of the model.
//!
//! Reading takes either spelling of a field name, treats `null` as absent and skips unknown
//! members. Writing omits default values unless the proto marks the field as required, which is
//! also the presence rule that card signatures depend on.

use std::fmt;

use base64::Engine;
use base64::display::Base64Display;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::json;

/// Declares a proto message. `[required]` fields are written even when they hold a default, and
/// `via T` reads the field through `T`.
macro_rules! message {
    (
        $(#[$attr:meta])*
        $vis:vis struct $name:ident {
            $(
                $(#[$doc:meta])*
                $field:ident: $type:ty = $json:literal $([$required:ident])? $(via $via:ty)?,
            )*
        }
    ) => {
        $(#[$attr])*
        #[derive(Clone, Default, PartialEq)]
        #[non_exhaustive]
        $vis struct $name {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeMap;
                let mut map = serializer.serialize_map(None)?;
                $(if message!(@written self.$field, $type $(, $required)?) {
                    map.serialize_entry($json, &self.$field)?;
                })*
                map.end()
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Members;
                impl<'de> serde::de::Visitor<'de> for Members {
                    type Value = $name;

                    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                        f.write_str(concat!("a ", stringify!($name), " object"))
                    }

                    fn visit_map<A>(self, mut map: A) -> Result<$name, A::Error>
                    where
                        A: serde::de::MapAccess<'de>,
                    {
                        let mut value = $name::default();
                        while let Some($crate::wire::Key(key)) = map.next_key()? {
                            $(if key == $json || key == stringify!($field) {
                                let member: Option<message!(@read $type $(, $via)?)> =
                                    map.next_value()?;
                                value.$field = member.map(Into::into).unwrap_or_default();
                                continue;
                            })*
                            map.next_value::<serde::de::IgnoredAny>()?;
                        }
                        Ok(value)
                    }
                }
                deserializer.deserialize_map(Members)
            }
        }
    };
    (@written $value:expr, $type:ty, required) => { true };
    (@written $value:expr, $type:ty) => { $value != <$type>::default() };
    (@read $type:ty, $via:ty) => { $via };
    (@read $type:ty) => { $type };
}

/// Declares a proto enum, which is written by name and read by name or number.
macro_rules! enumeration {
    (
        $(#[$attr:meta])*
        pub enum $name:ident {
            $($(#[$doc:meta])* $variant:ident = $number:literal $json:literal,)*
        }
    ) => {
        $(#[$attr])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$doc])* $variant = $number,)*
        }

        impl $name {
            /// Every value, in the proto's order.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name in JSON.
            pub fn wire_name(self) -> &'static str {
                match self { $(Self::$variant => $json,)* }
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.wire_name())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let visitor = $crate::wire::NameOrNumber(&[$(($json, $number)),*]);
                let given = deserializer.deserialize_any(visitor)?;
                let named = |variant: &Self| given == Some(*variant as u64);
                Self::ALL.iter().copied().find(named).ok_or_else(|| {
                    serde::de::Error::custom(format!("expected one of {}", [$($json),*].join(", ")))
                })
            }
        }
    };
}

/// Reads an enum's value as its number, if it has one.
pub(crate) struct NameOrNumber(pub &'static [(&'static str, u64)]);

impl Visitor<'_> for NameOrNumber {
    type Value = Option<u64>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "one of {}", self.0.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(", "))
    }

    fn visit_str<E>(self, name: &str) -> Result<Self::Value, E> {
        Ok(self.0.iter().find(|&&(listed, _)| listed == name).map(|&(_, number)| number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(Some(number))
    }
}

/// A member name, borrowed from the input where it can be.
#[derive(Deserialize)]
pub(crate) struct Key<'a>(#[serde(borrow)] pub std::borrow::Cow<'a, str>);

/// An integer as ProtoJSON allows it: `7`, `7.0` or `"7"`.
pub(crate) struct Integer<T>(T);

impl<T> From<Integer<T>> for Option<T> {
    fn from(value: Integer<T>) -> Self {
        Some(value.0)
    }
}

impl From<Integer<i32>> for i32 {
    fn from(value: Integer<i32>) -> Self {
        value.0
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Integer<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut value = serde_json::Value::deserialize(deserializer)?;
        if let Some(number) = value.as_str().and_then(|text| text.parse().ok()) {
            value = serde_json::Value::Number(number);
        }
        json::whole_doubles_to_integers(&mut value);
        T::deserialize(value).map(Self).map_err(de::Error::custom)
    }
}

/// Bytes as ProtoJSON writes them. Both base64 alphabets are read, padded or not.
pub(crate) struct Base64<T>(pub T);

impl Serialize for Base64<&[u8]> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Base64Display::new(self.0, &STANDARD))
    }
}

impl<'de> Deserialize<'de> for Base64<Vec<u8>> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;
        impl Visitor<'_> for Text {
            type Value = Vec<u8>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("base64 text")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<u8>, E> {
                let engine =
                    if text.contains(['-', '_']) { URL_SAFE_NO_PAD } else { STANDARD_NO_PAD };
                engine
                    .decode(text.trim_end_matches('='))
                    .map_err(|error| E::custom(format!("not base64: {error}")))
            }
        }
        deserializer.deserialize_str(Text).map(Self)
    }
}

/// Picks the one member of a oneof that is set.
pub(crate) fn one_of<T, E: de::Error, const N: usize>(
    members: [Option<T>; N],
    names: &str,
) -> Result<T, E> {
    let mut set = members.into_iter().flatten();
    match (set.next(), set.next()) {
        (Some(member), None) => Ok(member),
        _ => Err(E::custom(format!("exactly one of {names} must be set"))),
    }
}
