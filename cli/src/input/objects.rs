//! Cuts JSON text into its objects, without parsing them.

use std::io::{BufRead, Read};

use anyhow::{Result, bail, ensure};

/// Where an object begins.
#[derive(Clone, Copy)]
pub struct Place {
    pub line: u64,
    /// From 0.
    pub column: usize,
}

pub struct Objects<R> {
    text: R,
    bytes_max: usize,
    at: Place,
    is_in_array: bool,
    /// The latest. It is longer than `bytes_max` if it was given up on.
    pub object: Vec<u8>,
}

/// Follows the strings and brackets of one object.
#[derive(Default)]
struct Nesting {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl<R: BufRead> Objects<R> {
    pub fn new(text: R, bytes_max: usize) -> Self {
        Self { text, bytes_max, at: Place { line: 1, column: 0 }, is_in_array: false, object: Vec::new() }
    }

    /// Takes the next line that is not blank.
    pub fn next_line(&mut self) -> Result<Option<Place>> {
        loop {
            let place = self.at;
            self.object.clear();
            if self.text.by_ref().take(self.bytes_max as u64 + 1).read_until(b'\n', &mut self.object)? == 0 {
                return Ok(None);
            }
            self.at.line += 1;
            if self.object.len() > self.bytes_max || !self.object.trim_ascii().is_empty() {
                return Ok(Some(place));
            }
        }
    }

    /// Takes the next object, in an array or not, on however many lines.
    pub fn next_value(&mut self) -> Result<Option<Place>> {
        let mut place;
        loop {
            place = self.at;
            match self.next_byte()? {
                Some(b'{') => break,
                Some(bracket @ (b'[' | b']')) if self.is_in_array == (bracket == b']') => self.is_in_array ^= true,
                Some(b',' | b' ' | b'\t' | b'\r' | b'\n') => {}
                Some(_) => bail!(
                    "line {}: at column {} there is something other than a JSON object",
                    place.line,
                    place.column + 1
                ),
                None if self.is_in_array => {
                    bail!("line {}: the array is not closed, so the file may have been cut short", place.line)
                }
                None => return Ok(None),
            }
        }
        let mut nesting = Nesting { depth: 1, ..Nesting::default() };
        self.object.splice(.., [b'{']);
        while nesting.depth > 0 && self.object.len() <= self.bytes_max {
            let byte = self.next_byte()?;
            ensure!(
                byte.is_some(),
                "line {}: the object that begins at column {} is not closed",
                place.line,
                place.column + 1
            );
            self.object.extend(byte.inspect(|&byte| nesting.take(byte)));
        }
        Ok(Some(place))
    }

    fn next_byte(&mut self) -> Result<Option<u8>> {
        let Some(&byte) = self.text.fill_buf()?.first() else { return Ok(None) };
        self.text.consume(1);
        self.at = if byte == b'\n' {
            Place { line: self.at.line + 1, column: 0 }
        } else {
            Place { column: self.at.column + 1, ..self.at }
        };
        Ok(Some(byte))
    }
}

/// Valid JSON as it is if it is on one line, and otherwise without its layout.
pub fn on_one_line(json: &str) -> Vec<u8> {
    if !json.contains(['\n', '\r']) {
        return json.into();
    }
    let mut nesting = Nesting::default();
    let is_kept = |&byte: &u8| {
        nesting.take(byte);
        nesting.is_in_string || !byte.is_ascii_whitespace()
    };
    json.bytes().filter(is_kept).collect()
}

impl Nesting {
    fn take(&mut self, byte: u8) {
        match (self.is_in_string, byte) {
            _ if std::mem::take(&mut self.is_escaped) => {}
            (true, b'\\') => self.is_escaped = true,
            (_, b'"') => self.is_in_string ^= true,
            (false, b'{') => self.depth += 1,
            (false, b'}') => self.depth -= 1,
            _ => {}
        }
    }
}
