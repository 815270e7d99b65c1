//! Refuses two things that the CSV reader would take: a row without end, and a quote that is not closed, which would silently make the
//! rows after it into one cell. It also counts lines, which that reader does only roughly.

use std::{
    collections::VecDeque,
    io::{self, Read},
};

use cauce_client::limits::RECORD_BYTES_MAX;

/// Where a row is given up on, so that a stray quote cannot read the whole file into memory.
const ROW_BYTES_MAX: usize = 4 * RECORD_BYTES_MAX;

pub struct Guard<R> {
    text: R,
    delimiter: u8,
    place: Place,
    previous: u8,
    row_bytes: usize,
    line: u64,
    /// Where the latest row begins.
    row_line: u64,
    /// The same for each row that the reader has buffered and not yet returned.
    row_lines: VecDeque<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    CellStart,
    Plain,
    Quoted,
    /// Just after a quote that either ends the cell or is the first of a pair.
    Quote,
    /// In spaces that follow a closing quote.
    Padding,
}

impl<R> Guard<R> {
    /// The text begins on this line.
    pub fn new(text: R, delimiter: u8, line: u64) -> Self {
        let row_lines = VecDeque::new();
        Self { text, delimiter, place: Place::CellStart, previous: 0, row_bytes: 0, line, row_line: line, row_lines }
    }

    /// Call it for each row that the reader returns.
    pub fn line_of_row(&mut self) -> u64 {
        self.row_lines.pop_front().unwrap_or_default()
    }

    fn take(&mut self, byte: u8) -> io::Result<()> {
        let ends_row = self.place != Place::Quoted && matches!(byte, b'\n' | b'\r');
        self.row_bytes = if ends_row { 0 } else { self.row_bytes + 1 };
        if self.row_bytes == 1 {
            self.row_line = self.line;
            self.row_lines.push_back(self.line);
        }
        self.line += u64::from(byte == b'\r' || (byte == b'\n' && self.previous != b'\r'));
        self.previous = byte;
        self.place = match (self.place, byte) {
            (Place::Quoted, b'"') => Place::Quote,
            (Place::Quoted, _) | (Place::CellStart | Place::Quote, b'"') => Place::Quoted,
            _ if ends_row || byte == self.delimiter => Place::CellStart,
            (Place::Quote | Place::Padding, b' ') => Place::Padding,
            // That quote opened a later cell, and so closed nothing.
            (Place::Quote | Place::Padding, _) => return Err(self.unclosed()),
            _ => Place::Plain,
        };
        Ok(())
    }

    fn unclosed(&self) -> io::Error {
        io::Error::other(format!(
            "line {}: a quote is opened and not closed at the end of its cell: close it, or write it twice inside a \
             quoted cell",
            self.row_line
        ))
    }
}

impl<R: Read> Read for Guard<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        buffer[..count].iter().try_for_each(|&byte| self.take(byte))?;
        if self.place == Place::Quoted && (count == 0 || self.row_bytes > ROW_BYTES_MAX) {
            return Err(self.unclosed());
        }
        if self.row_bytes > ROW_BYTES_MAX {
            return Err(io::Error::other(format!(
                "line {}: it is far over the limit of {RECORD_BYTES_MAX} bytes for a record: split it",
                self.row_line
            )));
        }
        Ok(count)
    }
}
