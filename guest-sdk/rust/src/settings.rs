//! Reads a function's fields from the text of its settings.

use serde::{
    Deserializer,
    de::{
        DeserializeOwned, Error as _, IntoDeserializer, Visitor,
        value::{Error, MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};

pub(crate) fn parse<T: DeserializeOwned>(settings: &[(&str, &str)]) -> Result<T, String> {
    T::deserialize(Settings(settings))
        .map_err(|error| error.to_string().replacen("missing field", "it needs the setting", 1))
}

fn unknown(name: &str) -> Error {
    Error::custom(format_args!("it has no setting named {name:?}"))
}

struct Settings<'a>(&'a [(&'a str, &'a str)]);

impl<'de> Deserializer<'de> for Settings<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new(self.0.iter().map(|&(name, text)| (name, Setting { name, text }))))
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        self.0.first().map_or_else(|| visitor.visit_unit(), |(name, _)| Err(unknown(name)))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit newtype_struct seq tuple
        tuple_struct map struct enum identifier ignored_any
    }
}

#[derive(Clone, Copy)]
struct Setting<'a> {
    name: &'a str,
    text: &'a str,
}

impl Setting<'_> {
    fn wrong(self, cause: impl std::fmt::Display) -> Error {
        Error::custom(format_args!("the setting {}={:?} is wrong: {cause}", self.name, self.text))
    }
}

impl IntoDeserializer<'_> for Setting<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! parsed {
    ($($deserialize:ident $visit:ident),*) => {$(
        fn $deserialize<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.text.trim().parse().map_err(|cause| self.wrong(cause))?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Setting<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.text).map_err(|cause: Error| self.wrong(cause))
    }

    parsed! {
        deserialize_bool visit_bool, deserialize_f32 visit_f32, deserialize_f64 visit_f64,
        deserialize_i8 visit_i8, deserialize_i16 visit_i16, deserialize_i32 visit_i32, deserialize_i64 visit_i64,
        deserialize_u8 visit_u8, deserialize_u16 visit_u16, deserialize_u32 visit_u32, deserialize_u64 visit_u64,
        deserialize_i128 visit_i128, deserialize_u128 visit_u128
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = self.text.split(',').map(str::trim).filter(|text| !text.is_empty());
        visitor.visit_seq(SeqDeserializer::new(items.map(|text| Setting { text, ..self })))
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        visitor.visit_enum(self.text.into_deserializer()).map_err(|cause: Error| self.wrong(cause))
    }

    fn deserialize_struct<V: Visitor<'de>>(self, name: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        if name != "Duration" {
            return Err(self.wrong("a setting cannot fill a struct"));
        }
        let duration = humantime::parse_duration(self.text).map_err(|cause| self.wrong(cause))?;
        visitor.visit_seq(SeqDeserializer::new([duration.as_secs(), duration.subsec_nanos().into()].into_iter()))
    }

    /// Serde ignores the values of fields that it does not know. A mistyped threshold must not pass unnoticed.
    fn deserialize_ignored_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(unknown(self.name))
    }

    forward_to_deserialize_any! { char str string bytes byte_buf unit unit_struct tuple tuple_struct map identifier }
}

#[cfg(test)]
mod tests {
    use crate::prelude::*;

    use super::parse;

    #[derive(Debug, Default, PartialEq, Deserialize)]
    #[serde(default)]
    struct Rule {
        limit: u32,
        window: Duration,
        countries: Vec<String>,
        code: String,
        strict: Option<bool>,
    }

    #[test]
    fn each_field_is_read_by_its_type() {
        let settings =
            [("limit", "5"), ("window", "1m 30s"), ("countries", "DE, FR"), ("code", "007"), ("strict", "true")];
        let countries = vec!["DE".into(), "FR".into()];
        let rule =
            Rule { limit: 5, window: Duration::from_secs(90), countries, code: "007".into(), strict: Some(true) };
        assert_eq!(parse(&settings), Ok(rule));
    }

    #[test]
    fn a_wrong_or_unknown_setting_is_named() {
        assert!(parse::<Rule>(&[("limit", "many")]).unwrap_err().contains(r#"limit="many""#));
        assert!(parse::<Rule>(&[("limt", "5")]).unwrap_err().contains(r#"no setting named "limt""#));
    }
}
