//! Writes and hashes a backtest's outputs.

use std::{
    collections::BTreeMap,
    io::{BufWriter, Write},
    mem,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};
use aws_lc_rs::digest::{Context, SHA256};
use cauce_client::Record;
use serde::Serialize;
use tempfile::NamedTempFile;

use crate::record_json::RecordJson;

pub struct Sink {
    /// It gets its name once it is whole.
    file: Option<(BufWriter<NamedTempFile>, PathBuf)>,
    /// This partition's outputs, each with its count. Their order among one another depends on timing, so each has its own hash.
    outputs: BTreeMap<String, (u64, Context)>,
    digest: Context,
    count: u64,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    record: RecordJson,
    output: &'a str,
}

impl Sink {
    pub fn create(path: Option<PathBuf>) -> Result<Self> {
        let create = |path: PathBuf| {
            let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
            let file = NamedTempFile::new_in(dir).with_context(|| format!("cannot write {}", path.display()))?;
            anyhow::Ok((BufWriter::new(file), path))
        };
        Ok(Self {
            file: path.map(create).transpose()?,
            outputs: BTreeMap::new(),
            digest: Context::new(&SHA256),
            count: 0,
        })
    }

    pub fn unfinished_file(&self) -> Option<PathBuf> {
        self.file.as_ref().map(|(file, _)| file.get_ref().path().into())
    }

    pub fn push(&mut self, partition: u32, output: String, record: Record) -> Result<()> {
        let (count, hash) = self.outputs.entry(output.clone()).or_insert_with(|| (0, Context::new(&SHA256)));
        let mut line =
            serde_json::to_vec(&Line { record: RecordJson::new(partition, *count, record), output: &output })?;
        line.push(b'\n');
        hash.update(&line);
        (*count, self.count) = (*count + 1, self.count + 1);
        Ok(self.file.iter_mut().try_for_each(|(file, _)| file.write_all(&line))?)
    }

    pub fn end_partition(&mut self) {
        mem::take(&mut self.outputs).into_values().for_each(|(_, hash)| self.digest.update(hash.finish().as_ref()));
    }

    /// Returns the count and the digest.
    pub fn finish(self) -> Result<(u64, String)> {
        if let Some((file, path)) = self.file {
            file.into_inner()?.persist(&path).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok((self.count, hex::encode(self.digest.finish())))
    }
}
