//! The liberties that the file may take: a value for a list of one, and quotes or none.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde_yaml::Value;

/// Whatever YAML took a scalar for, read as a `T`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scalar<T>(pub T);

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Scalar<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            Value::Bool(value) => value.to_string(),
            Value::Number(number) => number.to_string(),
            Value::Null => return Err(de::Error::custom("it has no value")),
            _ => return Err(de::Error::custom("expected one value, not a list or a map")),
        };
        text.parse().map(Self).map_err(de::Error::custom)
    }
}

pub type Text = Scalar<String>;

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug)]
pub struct Between<const MIN: i32, const MAX: i32>(pub i32);

impl<const MIN: i32, const MAX: i32> FromStr for Between<MIN, MAX> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number =
            text.trim().trim_end_matches(".0").parse().ok().filter(|n| (MIN..=MAX).contains(n));
        number
            .map(Self)
            .ok_or_else(|| format!("expected a whole number from {MIN} to {MAX}, not {text:?}"))
    }
}

/// Forwards every scalar, and nothing, to `T`.
macro_rules! forward_scalars {
    ($wrap:expr) => {
        forward_scalars!($wrap; visit_str(&str), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));
    };
    ($wrap:expr; $($method:ident($kind:ty)),*) => {$(
        fn $method<E: de::Error>(self, value: $kind) -> Result<Self::Value, E> {
            Deserialize::deserialize(value.into_deserializer()).map($wrap)
        }
    )*};
}

/// A list, or one item that stands for a list of it.
#[derive(Clone, Debug)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a value or a list")
            }

            forward_scalars!(|item| vec![item]);

            fn visit_unit<E>(self) -> Result<Vec<T>, E> {
                Ok(Vec::new())
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Vec<T>, A::Error> {
                Ok(vec![T::deserialize(MapAccessDeserializer::new(map))?])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items))
            }
        }

        deserializer.deserialize_any(Items(PhantomData)).map(Self)
    }
}

/// A map `T`, or an `S` that is short for one.
#[derive(Clone, Debug)]
pub struct OrShort<T, S>(pub T, PhantomData<S>);

impl<T, S> OrShort<T, S> {
    pub fn new(long: T) -> Self {
        Self(long, PhantomData)
    }
}

impl<'de, T: Deserialize<'de> + From<S>, S: Deserialize<'de>> Deserialize<'de> for OrShort<T, S> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<T, S>(PhantomData<(T, S)>);

        impl<'de, T: Deserialize<'de> + From<S>, S: Deserialize<'de>> Visitor<'de> for Either<T, S> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a value or a map")
            }

            forward_scalars!(|short: S| T::from(short));

            fn visit_unit<E: de::Error>(self) -> Result<T, E> {
                Err(E::custom("it has no value"))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<T, A::Error> {
                S::deserialize(SeqAccessDeserializer::new(items)).map(T::from)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map))
            }
        }

        deserializer.deserialize_any(Either::<T, S>(PhantomData)).map(Self::new)
    }
}

/// For an optional key that must have a value if it is written. Serde alone would take `limit:`
/// for no limit.
pub fn written<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}
