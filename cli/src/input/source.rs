//! A file or a stream of text.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read, Seek},
    os::fd::AsFd,
    path::PathBuf,
};

use anyhow::{Context, Result, bail};

const BUFFER_BYTES: usize = 256 << 10;
/// How far to look for the first byte that is not white space.
const BLANK_BYTES_MAX: usize = 64 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Source {
    name: String,
    file: File,
    /// Where the text begins, if the file can be read again.
    start: Option<u64>,
    /// Taken from a stream in order to look at it.
    peeked: Vec<u8>,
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
        Ok(Self { name, file, start, peeked: Vec::new() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn can_reread(&self) -> bool {
        self.start.is_some()
    }

    /// The first byte of the text that is not white space. It refuses what is plainly not UTF-8 text.
    pub fn first_byte(&mut self) -> Result<Option<u8>> {
        let mut chunk = [0; 4096];
        loop {
            let count = self.file.read(&mut chunk)?;
            self.peeked.extend_from_slice(&chunk[..count]);
            if count > 0 && self.peeked.len() < 4 && !self.peeked.is_ascii() {
                continue;
            }
            match self.peeked.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.peeked).trim_ascii_start() {
                [0x1f, 0x8b, ..] => bail!("it is compressed: pipe it in through `gzip -dc`"),
                [b'P', b'K', 3, 4, ..] => bail!("it is a spreadsheet or a zip archive: save it as CSV"),
                [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..] => {
                    bail!("it is UTF-16 or binary: save it as UTF-8")
                }
                [b'[', rest @ ..] if matches!(rest.trim_ascii_start(), [] | [b'{' | b']', ..]) => {
                    bail!("it is a JSON array: put each object on a line of its own, as `jq -c '.[]'` does")
                }
                [first, ..] => return Ok(Some(*first)),
                [] if count == 0 => return Ok(None),
                [] if self.peeked.len() > BLANK_BYTES_MAX => bail!("it begins with too much blank space"),
                [] => {}
            }
        }
    }

    /// Copies a stream to a temporary file.
    pub fn make_rereadable(&mut self) -> Result<()> {
        if self.start.is_none() {
            let mut copy = tempfile::tempfile().context("cannot make a temporary file")?;
            io::copy(&mut self.read()?, &mut copy).context("cannot copy it to a temporary file")?;
            (self.file, self.start) = (copy, Some(0));
        }
        Ok(())
    }

    /// The text from its beginning, without any byte-order mark. A reader from an earlier call must not be used again.
    pub fn read(&mut self) -> Result<impl BufRead + use<>> {
        let mut peeked = std::mem::take(&mut self.peeked);
        if let Some(start) = self.start {
            self.file.seek(io::SeekFrom::Start(start))?;
            peeked.clear();
        }
        let mut text = BufReader::with_capacity(BUFFER_BYTES, Cursor::new(peeked).chain(self.file.try_clone()?));
        if text.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
            text.consume(BYTE_ORDER_MARK.len());
        }
        Ok(text)
    }
}
