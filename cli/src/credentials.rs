//! A user's files: a context, and beside it the certificates and the key that it names.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use cauce_broker::{is_pair, write_private};
use cauce_client::{Context, v1::Access};

const CONTEXT: &str = "context.toml";

/// With paths that begin with `dir`.
pub fn context_in(dir: &Path, brokers: Vec<String>) -> Context {
    Context::new(brokers, dir.join("ca.pem"), dir.join("cert.pem"), dir.join("key.pem"))
}

/// Makes a folder that can be moved as a whole, or renews the one that is there. Returns the path of its context.
pub fn write_folder(dir: &Path, brokers: Vec<String>, access: &Access) -> Result<PathBuf> {
    update(&context_in(dir, Vec::new()), access)?;
    write_private(&dir.join(CONTEXT), &toml::to_string(&context_in(Path::new(""), brokers))?)?;
    Ok(dir.join(CONTEXT))
}

/// Replaces those of a context's files that differ, and says whether any did.
pub fn update(Context { ca, cert, key, .. }: &Context, access: &Access) -> Result<bool> {
    ensure!(
        cert != key && ca != cert && ca != key,
        "the context names one file twice: keep the certificates and the key apart"
    );
    let (old_key, previous) = (fs::read_to_string(key).ok(), key.with_added_extension("previous"));
    match (&old_key, &access.private_key) {
        (Some(old), None) => ensure!(
            is_pair(&access.certificate, old),
            "the user's latest certificate is for another key than {}, so nothing was changed: give each holder of a key a \
             user of its own, or add --new-key",
            key.display()
        ),
        // An interruption between the key and the certificate must leave a pair to go back to.
        (Some(old), Some(new)) if old != new => write_private(&previous, old)?,
        _ => {}
    }
    let mut changed = false;
    for (path, text) in [
        (ca, Some(&access.certificate_authority)),
        (key, access.private_key.as_ref()),
        (cert, Some(&access.certificate)),
    ] {
        if let Some(text) = text.filter(|&text| fs::read_to_string(path).ok().as_ref() != Some(text)) {
            write_private(path, text)?;
            changed = true;
        }
    }
    let _there_was_none = fs::remove_file(previous);
    Ok(changed)
}
