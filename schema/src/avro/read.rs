//! Checks a record, and if asked writes it as JSON: a union as its value, a decimal as a number, and other bytes in base64.

use std::{
    fmt::{Display, Write},
    num::NonZero,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use super::{Avro, Effort, Kind, Logical, TypeId};
use crate::{Flaw, JSON_BYTES_MAX, Result};

/// The most digits that an `i128` always holds.
pub(super) const DECIMAL_DIGITS_MAX: usize = 38;

struct Reader<'a> {
    avro: &'a Avro,
    input: &'a [u8],
    effort: Effort,
    json: Option<String>,
}

impl Avro {
    pub fn check(&self, body: &[u8]) -> Result<()> {
        self.read(body, None).map(drop)
    }

    pub fn to_json(&self, body: &[u8]) -> Result<String> {
        self.read(body, Some(String::new())).map(Option::unwrap_or_default)
    }

    fn read(&self, input: &[u8], json: Option<String>) -> Result<Option<String>> {
        let mut reader = Reader { avro: self, input, effort: Effort::for_bytes(input.len()), json };
        reader.value(self.root, 0)?;
        match reader.input.len() {
            0 => Ok(reader.json),
            left => Err(Flaw::new(format_args!("{left} bytes follow its last field"))),
        }
    }
}

impl<'a> Reader<'a> {
    fn value(&mut self, id: TypeId, depth: usize) -> Result<()> {
        self.effort.step(depth)?;
        if self.json.as_ref().is_some_and(|json| json.len() > JSON_BYTES_MAX) {
            return Err(Flaw::new(format_args!("as JSON it is over {JSON_BYTES_MAX} bytes")));
        }
        let of = &self.avro.types[id];
        match &of.kind {
            Kind::Null => self.show(|| "null"),
            Kind::Boolean => match self.array()? {
                [byte @ (0 | 1)] => self.show(|| byte == 1),
                _ => return Err(Flaw::new("it is neither true nor false")),
            },
            Kind::Int => {
                let number = i32::try_from(self.long()?).map_err(|_| Flaw::new("it is too large for an int"))?;
                self.show(|| number);
            }
            Kind::Long => self.long().map(|number| self.show(|| number))?,
            Kind::Float => self.array().map(f32::from_le_bytes).map(|it| self.show(|| float(it, it.is_finite())))?,
            Kind::Double => self.array().map(f64::from_le_bytes).map(|it| self.show(|| float(it, it.is_finite())))?,
            Kind::Bytes => self.bytes().map(|bytes| self.show(|| binary(bytes, of.logical)))?,
            Kind::Fixed(size) => self.take(*size).map(|bytes| self.show(|| binary(bytes, of.logical)))?,
            Kind::String => drop(self.string()?),
            Kind::Enum { symbols, .. } => self.choice(symbols).map(|it| self.show(|| Value::from(it.as_str())))?,
            Kind::Union(branches) => self.choice(branches).and_then(|&branch| self.value(branch, depth + 1))?,
            Kind::Array(item) => self.blocks(["[", "]"], |reader, index| {
                reader.value(*item, depth + 1).map_err(|flaw| flaw.in_item(index))
            })?,
            Kind::Map(item) => self.blocks(["{", "}"], |reader, _| {
                let key = reader.string()?;
                reader.show(|| ":");
                reader.value(*item, depth + 1).map_err(|flaw| flaw.in_field(key))
            })?,
            Kind::Record(fields) => {
                self.show(|| "{");
                for (number, field) in fields.iter().enumerate() {
                    self.show(|| format!("{}{}:", if number > 0 { "," } else { "" }, Value::from(&*field.name)));
                    self.value(field.of, depth + 1).map_err(|flaw| flaw.in_field(&field.name))?;
                }
                self.show(|| "}");
            }
        }
        Ok(())
    }

    fn blocks(&mut self, [open, close]: [&str; 2], item: impl Fn(&mut Self, u64) -> Result<()>) -> Result<()> {
        self.show(|| open);
        let mut index = 0;
        while let Some(count) = NonZero::new(self.long()?) {
            // Then the block's size follows.
            if count.is_negative() {
                self.long()?;
            }
            for _ in 0..count.unsigned_abs().get() {
                self.show(|| if index > 0 { "," } else { "" });
                item(self, index)?;
                index += 1;
            }
        }
        self.show(|| close);
        Ok(())
    }

    fn string(&mut self) -> Result<&'a str> {
        let text = str::from_utf8(self.bytes()?).map_err(|_| Flaw::new("it is not UTF-8"))?;
        self.show(|| Value::from(text));
        Ok(text)
    }

    fn choice<'c, T>(&mut self, choices: &'c [T]) -> Result<&'c T> {
        let (number, count) = (self.long()?, choices.len());
        let chosen = usize::try_from(number).ok().and_then(|number| choices.get(number));
        chosen.ok_or_else(|| Flaw::new(format_args!("it picks number {number} of {count} choices")))
    }

    fn bytes(&mut self) -> Result<&'a [u8]> {
        let size = usize::try_from(self.long()?).map_err(|_| Flaw::new("its length is negative"))?;
        self.take(size)
    }

    fn long(&mut self) -> Result<i64> {
        crate::protobuf::take_zigzag(&mut self.input).ok_or_else(cut_short)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N).map(|bytes| bytes.try_into().expect("it has that many"))
    }

    fn take(&mut self, size: usize) -> Result<&'a [u8]> {
        self.input.split_off(..size).ok_or_else(cut_short)
    }

    fn show<T: Display>(&mut self, text: impl FnOnce() -> T) {
        if let Some(json) = &mut self.json {
            write!(json, "{}", text()).expect("a string takes all");
        }
    }
}

fn cut_short() -> Flaw {
    Flaw::new("the record ends before it does")
}

/// JSON has no infinity.
fn float(number: impl std::fmt::Debug, is_finite: bool) -> String {
    if is_finite { format!("{number:?}") } else { format!("\"{number:?}\"") }
}

fn binary(bytes: &[u8], logical: Option<Logical>) -> String {
    match logical {
        Some(Logical::Decimal { scale, .. }) if bytes.len() <= size_of::<i128>() && scale <= DECIMAL_DIGITS_MAX => {
            let sign = -i128::from(bytes.first().is_some_and(|&byte| byte >= 0x80));
            let unscaled = bytes.iter().fold(sign, |high, &byte| high << 8 | i128::from(byte));
            let digits = format!("{:0width$}", unscaled.unsigned_abs(), width = scale + 1);
            let (whole, fraction) = digits.split_at(digits.len() - scale);
            [if unscaled < 0 { "-" } else { "" }, whole, if scale > 0 { "." } else { "" }, fraction].concat()
        }
        _ => format!("\"{}\"", STANDARD.encode(bytes)),
    }
}
