//! Files that hold keys. Every call blocks.

use std::{
    fs::{self, DirBuilder, File},
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

use anyhow::{Context, Result, ensure};

/// Replaces a file at once and durably. Only its owner can read it, or the folders that are made for it.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let (dir, draft) = (path.with_file_name("."), path.with_added_extension(format!("{:08x}.new", fastrand::u32(..))));
    let write = || {
        DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name(""))?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(dir)?.sync_all()
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft))).with_context(|| format!("cannot write {}", path.display()))
}

pub fn read_private(path: &Path) -> Result<String> {
    let read = || {
        let mode = fs::metadata(path)?.permissions().mode() & 0o777;
        ensure!(
            mode & 0o077 == 0,
            "it holds a key, and others have access to it (mode {mode:o}): run `chmod 600` on it"
        );
        Ok(fs::read_to_string(path)?)
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}
