//! A file or a stream, as UTF-8 text whatever its compression and encoding.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read, Seek},
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::output::note;

const BUFFER_BYTES: usize = 256 << 10;
/// How much of the text its shape and layout are judged by.
pub const SAMPLE_BYTES: usize = 64 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Source {
    name: String,
    file: File,
    /// Where the text begins, if the file can be read again.
    start: Option<u64>,
    /// Taken from a stream in order to look at it.
    peeked: Vec<u8>,
    is_gzip: bool,
    encoding: &'static Encoding,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    JsonLines,
    /// An array of objects, or objects that take several lines.
    JsonValues,
    Table,
}

/// A small file, whole.
pub fn read_text(path: &Path, bytes_max: usize) -> Result<String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(bytes_max as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() <= bytes_max, "{} is over the limit of {bytes_max} bytes: split it", path.display());
    Ok(cauce_record::text::decode(&bytes).into_owned())
}

impl Source {
    /// No path, or `-`, is standard input.
    pub fn open(path: Option<PathBuf>) -> Result<Self> {
        match path.filter(|path| path.as_os_str() != "-") {
            Some(path) => {
                let name = path.display().to_string();
                Self::new(name.clone(), File::open(path).with_context(|| format!("cannot open {name}"))?)
            }
            None => Self::new("standard input".to_owned(), io::stdin().as_fd().try_clone_to_owned()?.into()),
        }
    }

    pub fn new(name: String, mut file: File) -> Result<Self> {
        let start = if file.metadata()?.is_file() { Some(file.stream_position()?) } else { None };
        Ok(Self { name, file, start, peeked: Vec::new(), is_gzip: false, encoding: UTF_8 })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn can_reread(&self) -> bool {
        self.start.is_some()
    }

    /// Finds out how to read it. A stream of anything but JSON Lines in UTF-8 is copied to a temporary file.
    pub fn examine(&mut self, encoding: Option<&'static Encoding>) -> Result<Shape> {
        if !self.can_reread() {
            self.peek_line()?;
            let text = self.peeked.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.peeked);
            if encoding.is_none()
                && !text.contains(&0)
                && shape_of(text) == Shape::JsonLines
                && !text.trim_ascii().is_empty()
            {
                return Ok(Shape::JsonLines);
            }
            let mut copy = tempfile::tempfile().context("cannot make a temporary file")?;
            io::copy(&mut self.bytes()?, &mut copy).context("cannot copy it to a temporary file")?;
            (self.file, self.start) = (copy, Some(0));
        }
        self.is_gzip = head(self.bytes()?)?.starts_with(&[0x1f, 0x8b]);
        let first = head(self.bytes()?)?;
        self.encoding = match (Encoding::for_bom(&first).map(|(marked, _)| marked).or(encoding), &first[..]) {
            (_, [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..]) => {
                bail!("it is a spreadsheet or a zip archive: save it as CSV")
            }
            (Some(known), _) => known,
            (_, [1..=255, 0, ..]) => UTF_16LE,
            (_, [0, 1..=255, ..]) => UTF_16BE,
            _ if first.contains(&0) || is_mostly_utf8(self.bytes()?)? => UTF_8,
            _ => {
                note(format_args!(
                    "{} is not UTF-8, so it is read as Windows-1252. --encoding names another.",
                    self.name
                ));
                WINDOWS_1252
            }
        };
        let sample = self.sample()?;
        ensure!(!sample.contains(&0), "it is not text: give CSV or JSON, as it is or compressed with gzip");
        Ok(shape_of(&sample))
    }

    pub fn sample(&mut self) -> Result<Vec<u8>> {
        head(self.read()?)
    }

    /// The text from its beginning, without any byte-order mark. A reader from an earlier call must not be used again.
    pub fn read(&mut self) -> Result<impl BufRead + use<>> {
        let mut bytes = self.bytes()?;
        if self.encoding != UTF_8 {
            bytes = Box::new(DecodeReaderBytesBuilder::new().encoding(Some(self.encoding)).build(bytes));
        }
        let mut text = BufReader::with_capacity(BUFFER_BYTES, bytes);
        if text.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
            text.consume(BYTE_ORDER_MARK.len());
        }
        Ok(text)
    }

    fn bytes(&mut self) -> Result<Box<dyn Read>> {
        self.start.map(|start| self.file.seek(io::SeekFrom::Start(start))).transpose()?;
        let raw = Cursor::new(std::mem::take(&mut self.peeked)).chain(self.file.try_clone()?);
        Ok(if self.is_gzip { Box::new(MultiGzDecoder::new(raw)) } else { Box::new(raw) })
    }

    /// No further than the first that is not blank, since the next may be long in coming.
    fn peek_line(&mut self) -> Result<()> {
        let mut chunk = [0; 4096];
        while !self.peeked.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.peeked).trim_ascii_start().contains(&b'\n')
            && self.peeked.len() < SAMPLE_BYTES
            && let count @ 1.. = self.file.read(&mut chunk)?
        {
            self.peeked.extend_from_slice(&chunk[..count]);
        }
        Ok(())
    }
}

fn head(text: impl Read) -> Result<Vec<u8>> {
    let mut sample = Vec::new();
    text.take(SAMPLE_BYTES as u64).read_to_end(&mut sample)?;
    Ok(sample)
}

fn shape_of(sample: &[u8]) -> Shape {
    let text = sample.trim_ascii_start();
    let line = text.iter().position(|&byte| byte == b'\n').map(|end| text[..end].trim_ascii_end());
    match text {
        [b'[', rest @ ..]
            if matches!(rest.trim_ascii_start(), [] | [b'{' | b']' | b'[' | b'"' | b'-' | b'0'..=b'9', ..]) =>
        {
            Shape::JsonValues
        }
        [b'{', ..]
            if line.is_some_and(|line| !line.ends_with(b"}")) || line.unwrap_or(text.trim_ascii()).contains(&b'\r') =>
        {
            Shape::JsonValues
        }
        [] if sample.len() < SAMPLE_BYTES => Shape::JsonLines,
        [b'{', ..] => Shape::JsonLines,
        _ => Shape::Table,
    }
}

/// UTF-8 with a damaged byte must be an error there. As Windows-1252 it would be misread everywhere else.
fn is_mostly_utf8(mut bytes: impl Read) -> Result<bool> {
    let (mut chunk, mut valid, mut invalid) = (Vec::new(), 0, 0);
    loop {
        let has_ended = bytes.by_ref().take(BUFFER_BYTES as u64).read_to_end(&mut chunk)? == 0;
        // Its last character may be cut.
        let unfinished = chunk.iter().rev().take(4).position(|&byte| byte >= 0xc0).filter(|_| !has_ended);
        let whole = chunk.len() - unfinished.map_or(0, |after| after + 1);
        for part in chunk[..whole].utf8_chunks() {
            valid += part.valid().bytes().filter(|&byte| byte >= 0xc0).count();
            invalid += usize::from(!part.invalid().is_empty());
        }
        chunk.drain(..whole);
        if has_ended {
            return Ok(valid >= invalid);
        }
    }
}
