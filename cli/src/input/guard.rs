//! Refuses two things that the CSV reader would take: a row without end, and a quote that is not closed, which would silently make the
//! rows after it into one cell. It also counts lines, which that reader does only roughly, and drops the spaces that
//! follow delimiters in some files, behind which the reader would not see a quote.

use std::{
    collections::VecDeque,
    io::{self, Read},
};

use cauce_client::limits::RECORD_BYTES_MAX;

use super::layout::Layout;

/// Where a row is given up on, so that a stray quote cannot read the whole file into memory.
const ROW_BYTES_MAX: usize = 4 * RECORD_BYTES_MAX;

pub struct Guard<R> {
    text: R,
    layout: Layout,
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
    /// The text begins with the header.
    pub fn new(text: R, layout: Layout) -> Self {
        let (line, row_lines) = (layout.line, VecDeque::new());
        Self { text, layout, place: Place::CellStart, previous: 0, row_bytes: 0, line, row_line: line, row_lines }
    }

    /// Call it for each row that the reader returns.
    pub fn line_of_row(&mut self) -> u64 {
        self.row_lines.pop_front().unwrap_or_default()
    }

    /// Returns whether the byte is passed on.
    fn take(&mut self, byte: u8) -> io::Result<bool> {
        if self.layout.is_spaced && byte == b' ' && self.place == Place::CellStart && self.row_bytes > 0 {
            return Ok(false);
        }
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
            (Place::Quoted, _) | (Place::CellStart | Place::Quote, b'"') if self.layout.has_quoting => Place::Quoted,
            _ if ends_row || byte == self.layout.delimiter => Place::CellStart,
            (Place::Quote | Place::Padding, b' ') => Place::Padding,
            // That quote opened a later cell, and so closed nothing.
            (Place::Quote | Place::Padding, _) => return Err(self.unclosed()),
            _ => Place::Plain,
        };
        Ok(true)
    }

    fn unclosed(&self) -> io::Error {
        io::Error::other(format!(
            "line {}: a quote is opened and not closed at the end of its cell: close it, write it twice inside a \
             quoted cell, or give --unquoted",
            self.row_line
        ))
    }
}

impl<R: Read> Read for Guard<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = 0;
        while count == 0
            && let read @ 1.. = self.text.read(buffer)?
        {
            for at in 0..read {
                buffer[count] = buffer[at];
                count += usize::from(self.take(buffer[at])?);
            }
        }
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
