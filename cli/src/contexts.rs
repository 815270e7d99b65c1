//! Finds the cluster that a command is for.

use std::{
    env, fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use cauce_client::{Client, Context};
use tokio::time::{Instant, sleep};

use crate::{dev::DevCluster, output};

pub struct Target {
    /// What `--context` or `CAUCE_CONTEXT` says, if either does.
    pub context: Option<String>,
    /// For the audit trail. It may be empty.
    pub reason: String,
}

impl Target {
    pub async fn connect(&self) -> Result<Client> {
        self.connect_within(Duration::ZERO).await
    }

    /// Waits out an outage that is under way.
    pub async fn connect_within(&self, patience: Duration) -> Result<Client> {
        let (context, began, mut told) = (self.load()?, Instant::now(), false);
        loop {
            match Client::connect(&context).await {
                Err(error) if error.is_retryable() && began.elapsed() < patience => {
                    if !std::mem::replace(&mut told, true) {
                        output::note(format_args!(
                            "warning: {error}. Trying for {}",
                            humantime::format_duration(patience)
                        ));
                    }
                    sleep(Duration::from_millis(200)).await;
                }
                connected => return Ok(connected?.with_reason(&self.reason)),
            }
        }
    }

    pub fn is_chosen(&self) -> bool {
        self.context.is_some() || self.path().is_ok()
    }

    pub fn load(&self) -> Result<Context> {
        Ok(Context::load(self.path()?)?)
    }

    /// The one asked for, else the current one, else the development cluster in its default folder.
    fn path(&self) -> Result<PathBuf> {
        match &self.context {
            Some(path) if path.contains('/') => Ok(path.into()),
            Some(name) => {
                Shelf::open().and_then(|shelf| shelf.find(name)).or_else(|error| match Path::new(name).is_file() {
                    true => Ok(name.into()),
                    false => Err(error),
                })
            }
            None => {
                let shelf = Shelf::open()?;
                if let Some(name) = shelf.current()? {
                    return shelf.find(&name);
                }
                let path = DevCluster::at(None)?.context();
                ensure!(path.exists(), "no cluster is chosen: start one with `cauce dev up`, or set CAUCE_CONTEXT");
                Ok(path)
            }
        }
    }
}

/// The user's named contexts.
pub struct Shelf(PathBuf);

impl Shelf {
    pub fn open() -> Result<Self> {
        Ok(Self(user_dir("XDG_CONFIG_HOME", ".config")?.join("contexts")))
    }

    pub fn names(&self) -> Result<Vec<String>> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut names: Vec<_> = entries
            .filter_map(|entry| Some(entry.ok()?.file_name().to_str()?.strip_suffix(".toml")?.to_owned()))
            .collect();
        names.sort();
        Ok(names)
    }

    pub fn find(&self, name: &str) -> Result<PathBuf> {
        let path = self.path(name)?;
        ensure!(path.exists(), "there is no context named {name}: see `cauce context list`, or give a file's path");
        Ok(path)
    }

    pub fn create(&self, name: &str, context: &Context) -> Result<()> {
        let path = self.path(name)?;
        ensure!(!path.exists(), "the context {name} exists already: delete it first, or choose another name");
        fs::create_dir_all(&self.0)?;
        Ok(fs::write(path, toml::to_string(context)?)?)
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        fs::remove_file(self.find(name)?)?;
        if self.current()?.as_deref() == Some(name) {
            fs::remove_file(self.0.join("current"))?;
        }
        Ok(())
    }

    pub fn current(&self) -> Result<Option<String>> {
        match fs::read_to_string(self.0.join("current")) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            name => Ok(Some(name?.trim().to_owned())),
        }
    }

    pub fn set_current(&self, name: &str) -> Result<()> {
        self.find(name)?;
        Ok(fs::write(self.0.join("current"), name)?)
    }

    fn path(&self, name: &str) -> Result<PathBuf> {
        let plain = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        ensure!(plain, "{name:?} cannot name a context: use ASCII letters, digits, dots, underscores and hyphens");
        Ok(self.0.join(format!("{name}.toml")))
    }
}

/// Cauce's folder under the one that an XDG variable names, or under its usual place in the home folder.
pub fn user_dir(variable: &str, default: &str) -> Result<PathBuf> {
    let base = env::var_os(variable)
        .filter(|dir| !dir.is_empty())
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(default)));
    Ok(base.with_context(|| format!("there is no home folder: set HOME or {variable}"))?.join("cauce"))
}
