//! Encodes the JSON that `read` writes. Values stay text until their type is known, so that money keeps its digits.

use std::{collections::BTreeMap, str::FromStr};

use base64::{Engine, engine::general_purpose::STANDARD};
use cauce_record::limits::RECORD_BYTES_MAX;
use prost::encoding::encode_varint;
use serde_json::value::RawValue;

use super::{Avro, Effort, Field, Kind, Logical, Type, TypeId, read::DECIMAL_DIGITS_MAX};
use crate::{Flaw, Result};

struct Writer<'a> {
    avro: &'a Avro,
    output: &'a mut Vec<u8>,
    effort: Effort,
    /// Within a schema's default, bytes are written as the first 256 characters.
    is_default: bool,
}

type Object<'a> = BTreeMap<String, &'a RawValue>;

impl Avro {
    pub fn encode(&self, json: &[u8], output: &mut Vec<u8>) -> Result<()> {
        let value = serde_json::from_slice(json).map_err(|error| Flaw::new(format_args!("it is not JSON: {error}")))?;
        Writer { avro: self, output, effort: Effort::for_bytes(json.len()), is_default: false }
            .value(self.root, value, 0)
    }

    /// `bytes` is the size of its texts.
    pub(super) fn check_defaults(&self, bytes: usize) -> Result<()> {
        let mut writer =
            Writer { avro: self, output: &mut Vec::new(), effort: Effort::for_bytes(bytes), is_default: true };
        for of in &self.types {
            let Kind::Record(fields) = &of.kind else { continue };
            for (field, default) in fields.iter().filter_map(|field| Some((field, field.default.as_ref()?))) {
                let wrong = |flaw| Flaw::new(format_args!("its default is wrong: {flaw}")).in_field(&field.name);
                writer.value(field.of, default, 0).map_err(wrong)?;
            }
        }
        Ok(())
    }
}

impl Writer<'_> {
    fn value(&mut self, id: TypeId, json: &RawValue, depth: usize) -> Result<()> {
        self.effort.step(depth)?;
        if self.output.len() > RECORD_BYTES_MAX {
            return Err(Flaw::new(format_args!("with the schema's defaults it is over {RECORD_BYTES_MAX} bytes")));
        }
        let (of, text) = (&self.avro.types[id], json.get());
        let wrong = || Flaw::new(format_args!("it is not of the type {of}"));
        match &of.kind {
            Kind::Null => (text == "null").then_some(()).ok_or_else(wrong)?,
            Kind::Boolean => self.output.push(text.parse::<bool>().map_err(|_| wrong())?.into()),
            Kind::Int => self.long(text.parse::<i32>().map_err(|_| wrong())?.into()),
            Kind::Long => self.long(text.parse().map_err(|_| wrong())?),
            Kind::Float => self.output.extend(float::<f32>(text).ok_or_else(wrong)?.to_le_bytes()),
            Kind::Double => self.output.extend(float::<f64>(text).ok_or_else(wrong)?.to_le_bytes()),
            Kind::String => self.bytes(string(text).ok_or_else(wrong)?.as_bytes()),
            Kind::Bytes => self.bytes(&self.binary(of, text).ok_or_else(wrong)?),
            Kind::Fixed(size) => {
                let bytes = self.binary(of, text).filter(|bytes| bytes.len() == *size).ok_or_else(wrong)?;
                self.output.extend(bytes);
            }
            Kind::Enum { symbols, .. } => {
                let number = string(text).and_then(|given| symbols.iter().position(|symbol| *symbol == given));
                self.long(number.ok_or_else(|| Flaw::new(format_args!("it is none of {symbols:?}")))? as i64);
            }
            Kind::Array(item) => {
                let items: Vec<&RawValue> = serde_json::from_str(text).map_err(|_| wrong())?;
                self.block(items.into_iter().enumerate(), |writer, (index, json)| {
                    writer.value(*item, json, depth + 1).map_err(|flaw| flaw.in_item(index))
                })?;
            }
            Kind::Map(item) => {
                let entries: Object = serde_json::from_str(text).map_err(|_| wrong())?;
                self.block(entries.into_iter(), |writer, (key, json)| {
                    writer.bytes(key.as_bytes());
                    writer.value(*item, json, depth + 1).map_err(|flaw| flaw.in_field(&key))
                })?;
            }
            Kind::Union(branches) => self.union(branches, json, depth)?,
            Kind::Record(fields) => self.record(fields, serde_json::from_str(text).map_err(|_| wrong())?, depth)?,
        }
        Ok(())
    }

    /// The first branch that fits. If none does, the one that came furthest says why.
    fn union(&mut self, branches: &[TypeId], json: &RawValue, depth: usize) -> Result<()> {
        let (start, mut flaws) = (self.output.len(), Vec::new());
        for (number, &branch) in (0..).zip(branches) {
            self.long(number);
            let Err(flaw) = self.value(branch, json, depth + 1) else { return Ok(()) };
            flaws.extend((!matches!(self.avro.types[branch].kind, Kind::Null)).then_some(flaw));
            self.output.truncate(start);
        }
        Err(flaws.into_iter().max_by_key(|flaw| flaw.path.len()).unwrap_or_else(|| Flaw::new("it is not null")))
    }

    fn record(&mut self, fields: &[Field], mut given: Object, depth: usize) -> Result<()> {
        for Field { name, default, of, .. } in fields {
            let written = match (given.remove(name), default) {
                (Some(json), _) => self.value(*of, json, depth + 1),
                (None, Some(default)) => {
                    let was_default = std::mem::replace(&mut self.is_default, true);
                    let written = self.value(*of, default, depth + 1);
                    self.is_default = was_default;
                    written
                }
                (None, None) => self.value(*of, RawValue::NULL, depth + 1).map_err(|_| Flaw::new("it is missing")),
            };
            written.map_err(|flaw| flaw.in_field(name))?;
        }
        given.keys().next().map_or(Ok(()), |name| Err(Flaw::new("the schema has no such field").in_field(name)))
    }

    fn block<I: ExactSizeIterator>(
        &mut self,
        mut items: I,
        write: impl Fn(&mut Self, I::Item) -> Result<()>,
    ) -> Result<()> {
        if let count @ 1.. = items.len() {
            self.long(count as i64);
            items.try_for_each(|item| write(self, item))?;
        }
        self.long(0);
        Ok(())
    }

    fn binary(&self, of: &Type, text: &str) -> Option<Vec<u8>> {
        match (of.logical, &of.kind) {
            _ if self.is_default => string(text)?.chars().map(|character| u8::try_from(character).ok()).collect(),
            (Some(Logical::Decimal { precision, scale }), kind) if !text.starts_with('"') => {
                let unscaled = unscaled(text, precision, scale)?;
                let needed = (i128::BITS - unscaled.max(!unscaled).leading_zeros()) as usize / 8 + 1;
                let size = if let Kind::Fixed(size @ ..=1024) = kind { needed.max(*size) } else { needed };
                Some((0..size).rev().map(|place| (unscaled >> (8 * place).min(127)) as u8).collect())
            }
            (Some(Logical::Decimal { .. }), _) => None,
            _ => STANDARD.decode(string(text)?).ok(),
        }
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.long(bytes.len() as i64);
        self.output.extend(bytes);
    }

    fn long(&mut self, number: i64) {
        encode_varint((number << 1 ^ number >> 63) as u64, self.output);
    }
}

fn string(json: &str) -> Option<String> {
    serde_json::from_str(json).ok()
}

fn float<F: FromStr>(json: &str) -> Option<F> {
    if ["\"NaN\"", "\"inf\"", "\"-inf\""].contains(&json) { json.trim_matches('"') } else { json }.parse().ok()
}

/// `None` unless the number fits without rounding.
fn unscaled(number: &str, precision: usize, scale: usize) -> Option<i128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let fraction =
        Some(fraction.trim_end_matches('0')).filter(|it| it.len() <= scale && scale <= DECIMAL_DIGITS_MAX)?;
    let unscaled: i128 = format!("{whole}{fraction:0<scale$}").parse().ok()?;
    (unscaled.unsigned_abs().to_string().len() <= precision).then_some(unscaled)
}
