//! What a guest has printed.

use crate::tidy;

/// What a line costs beyond its text.
const LINE_OVERHEAD_BYTES: usize = 16;
/// Text that goes on for this long without a line break gets one.
const UNFINISHED_BYTES_MAX: usize = 2000;

/// Keeps the first lines, up to a size, and counts the others.
#[derive(Debug, Default)]
pub struct Logs {
    pub lines: Vec<String>,
    pub dropped: u64,
    bytes: usize,
    bytes_max: usize,
    unfinished: Vec<u8>,
}

impl Logs {
    pub fn new(bytes_max: usize) -> Self {
        Self { bytes_max, ..Self::default() }
    }

    pub(crate) fn push(&mut self, line: &str) {
        let line = tidy(line);
        self.bytes = self.bytes.saturating_add(line.len() + LINE_OVERHEAD_BYTES);
        if self.bytes <= self.bytes_max { self.lines.push(line) } else { self.dropped += 1 }
    }

    /// Takes a part of a stream.
    pub(crate) fn write(&mut self, bytes: impl Iterator<Item = u8>) {
        for byte in bytes {
            self.unfinished.extend((byte != b'\n').then_some(byte));
            if byte == b'\n' || self.unfinished.len() == UNFINISHED_BYTES_MAX {
                self.end_line();
            }
        }
    }

    /// All that has been printed since the last time.
    pub(crate) fn take(&mut self) -> Self {
        if !self.unfinished.is_empty() {
            self.end_line();
        }
        std::mem::replace(self, Self::new(self.bytes_max))
    }

    pub(crate) fn extend(&mut self, later: Self) {
        self.bytes_max = self.bytes_max.max(later.bytes_max);
        later.lines.iter().for_each(|line| self.push(line));
        self.dropped += later.dropped;
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.unfinished);
        self.push(&String::from_utf8_lossy(&line));
    }
}
