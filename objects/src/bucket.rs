//! Whole objects by name. One is there with all its bytes or not at all, and durable once it is.

use std::{collections::BTreeMap, error::Error as _, fmt, fs, ops::Range, path, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{
    Certificate, ClientOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutPayload, RetryConfig,
    aws::{AmazonS3Builder, AwsCredential, Checksum},
    client::{HttpConnector, ReqwestConnector},
    local::LocalFileSystem,
    path::Path,
};

use crate::{Error, Location, Lock, Result, location::or_variable, lock::Enquirer};

const REGION_DEFAULT: &str = "us-east-1";
const REQUEST_TIME_MAX: Duration = Duration::from_secs(300);
const SILENCE_MAX: Duration = Duration::from_secs(60);
const RETRIES_MAX: usize = 4;

/// Names are relative to its location, with slashes between their parts. Clones share its connections.
#[derive(Clone)]
pub struct Bucket {
    url: String,
    store: Arc<dyn ObjectStore>,
    root: Path,
    /// Absent for a folder.
    enquirer: Option<Arc<Enquirer>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub name: String,
    pub bytes: u64,
}

impl Bucket {
    /// It creates nothing and asks no server. It blocks, briefly.
    pub fn open(location: &Location) -> Result<Self> {
        let opened = if location.is_folder() { Self::in_folder(location) } else { Self::in_s3(location) };
        opened.map_err(|error| Error::Unusable(format!("cannot use {}: {error}", location.url)))
    }

    /// Replaces any object of that name.
    pub async fn put(&self, name: &str, parts: Vec<Bytes>) -> Result<()> {
        self.store
            .put(&self.path(name), PutPayload::from_iter(parts))
            .await
            .map(drop)
            .map_err(self.failure("write", name))
    }

    /// Returns `false`, and changes nothing, if there is an object of that name.
    pub async fn create(&self, name: &str, bytes: Bytes) -> Result<bool> {
        match self.store.put_opts(&self.path(name), bytes.into(), PutMode::Create.into()).await {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            put => put.map(|_| true).map_err(self.failure("write", name)),
        }
    }

    /// An object that is larger than `bytes_max` is an error.
    pub async fn get(&self, name: &str, bytes_max: u64) -> Result<Bytes> {
        let object = self.store.get(&self.path(name)).await.map_err(self.read_failure(name))?;
        if object.meta.size > bytes_max {
            return Err(Error::Unusable(format!(
                "the object {name} is larger than the {bytes_max} bytes that it can be"
            )));
        }
        object.bytes().await.map_err(self.read_failure(name))
    }

    pub async fn get_range(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        self.store.get_range(&self.path(name), range).await.map_err(self.read_failure(name))
    }

    /// The first objects under a folder whose names sort after this one, in order. Names are relative to the folder.
    pub async fn list(&self, folder: &str, after: &str, count_max: usize) -> Result<Vec<Listed>> {
        let (prefix, mut first) = (self.path(folder), BTreeMap::<String, u64>::new());
        let objects = self.store.list_with_offset(Some(&prefix), &self.path(&format!("{folder}/{after}")));
        // S3 lists in order, and a folder does not.
        let mut objects = objects.take(if self.enquirer.is_some() { count_max } else { usize::MAX });
        while let Some(ObjectMeta { location, size, .. }) =
            objects.try_next().await.map_err(self.failure("list", folder))?
        {
            first.insert(Path::from_iter(location.prefix_match(&prefix).into_iter().flatten()).into(), size);
            if first.len() > count_max {
                first.pop_last();
            }
        }
        Ok(first.into_iter().map(|(name, bytes)| Listed { name, bytes }).collect())
    }

    /// The names of those directly in a folder.
    pub async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let listed =
            self.store.list_with_delimiter(Some(&self.path(folder))).await.map_err(self.failure("list", folder))?;
        Ok(listed.common_prefixes.iter().filter_map(Path::filename).map(str::to_owned).collect())
    }

    /// It is no error if some are missing.
    pub async fn delete(&self, names: &[String]) -> Result<()> {
        let paths = Vec::from_iter(names.iter().map(|name| Ok(self.path(name))));
        let mut deletions = self.store.delete_stream(stream::iter(paths).boxed());
        while let Some(deleted) = deletions.next().await {
            match deleted {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(self.failure("delete", &names[0])(error)),
            }
        }
        Ok(())
    }

    pub async fn lock(&self) -> Result<Lock> {
        match &self.enquirer {
            Some(enquirer) => enquirer.lock().await,
            None => Ok(Lock::None),
        }
    }

    fn in_folder(location: &Location) -> Result<Self, Box<dyn std::error::Error>> {
        // An object's name can have no `..` in it, and the folder need not exist yet.
        let given = path::absolute(&location.url)?;
        let existing = given.ancestors().find(|dir| dir.exists()).ok_or("no part of that path exists")?;
        let root = Path::from_absolute_path(existing.canonicalize()?.join(given.strip_prefix(existing)?))?;
        let store = Arc::new(LocalFileSystem::new().with_fsync(true));
        Ok(Self { url: location.url.clone(), store, root, enquirer: None })
    }

    fn in_s3(location: &Location) -> Result<Self, Box<dyn std::error::Error>> {
        let (name, prefix) = location.s3()?;
        let key_id = or_variable(&location.access_key_id, "AWS_ACCESS_KEY_ID");
        let (key_id, secret_key) = key_id.zip(or_variable(&location.secret_access_key, "AWS_SECRET_ACCESS_KEY")).ok_or(
            "there are no keys for it: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or access_key_id and secret_access_key",
        )?;
        let token = or_variable(&None, "AWS_SESSION_TOKEN").filter(|_| location.access_key_id.is_none());
        let region = or_variable(&location.region, "AWS_REGION").unwrap_or(REGION_DEFAULT.to_owned());
        let endpoint = or_variable(&location.endpoint, "AWS_ENDPOINT_URL");
        let endpoint = endpoint.unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com"));
        let (endpoint, is_plain) = (endpoint.trim_end_matches('/'), endpoint.starts_with("http://"));
        if endpoint.parse::<http::Uri>().is_err() || !(is_plain || endpoint.starts_with("https://")) {
            return Err(format!("its endpoint {endpoint:?} is no URL: give one such as https://s3.example.com").into());
        }

        let ca = location.ca.clone().or_else(|| or_variable(&None, "AWS_CA_BUNDLE").map(Into::into));
        let mut options =
            ClientOptions::new().with_allow_http(is_plain).with_no_system_certificates(is_plain || ca.is_some());
        if let Some(ca) = ca {
            let pem = fs::read(&ca).map_err(|error| format!("cannot read {}: {error}", ca.display()))?;
            options =
                Certificate::from_pem_bundle(&pem)?.into_iter().fold(options, ClientOptions::with_root_certificate);
        }
        let options = options.with_timeout(REQUEST_TIME_MAX).with_read_timeout(SILENCE_MAX);
        let builder = AmazonS3Builder::new()
            .with_bucket_name(name)
            .with_endpoint(endpoint)
            .with_region(&region)
            .with_access_key_id(&key_id)
            .with_secret_access_key(&secret_key)
            .with_client_options(options.clone())
            .with_retry(RetryConfig { max_retries: RETRIES_MAX, ..RetryConfig::default() })
            // The server checks it, and under Object Lock insists on it.
            .with_checksum_algorithm(Checksum::SHA256);
        let store = Arc::new(token.iter().fold(builder, |builder, token| builder.with_token(token)).build()?);
        let (http, credential) =
            (ReqwestConnector::default().connect(&options)?, AwsCredential { key_id, secret_key, token });
        let enquirer = Some(Enquirer { http, url: format!("{endpoint}/{name}"), region, credential }.into());
        Ok(Self { url: location.url.clone(), store, root: Path::parse(prefix)?, enquirer })
    }

    fn path(&self, name: &str) -> Path {
        self.root.parts().chain(name.split('/').map(Into::into)).collect()
    }

    fn read_failure(&self, name: &str) -> impl FnOnce(object_store::Error) -> Error {
        move |error| match error {
            object_store::Error::NotFound { .. } => Error::Missing(name.to_owned()),
            error => self.failure("read", name)(error),
        }
    }

    /// The innermost cause is the one that says what to do.
    fn failure(&self, verb: &str, name: &str) -> impl FnOnce(object_store::Error) -> Error {
        move |error| {
            let cause =
                std::iter::successors(error.source(), |&cause| cause.source()).last().unwrap_or(&error).to_string();
            Error::Failed(format!("cannot {verb} {name} in {self}: {:.400}", cause.replace(char::is_control, " ")))
        }
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_folder_is_made_by_its_first_object_whatever_its_name() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("broker")).unwrap();
        let bucket = Bucket::open(&Location::new(format!("{}/broker/../50% of #1 é", dir.path().display()))).unwrap();
        assert_eq!(bucket.list("a", "0", 9).await, Ok(Vec::new()));
        for name in ["a/2", "a/1", "a/b/3"] {
            assert_eq!(
                [bucket.create(name, "xy".into()).await, bucket.create(name, "z".into()).await],
                [Ok(true), Ok(false)]
            );
        }
        assert!(dir.path().join("50% of #1 é/a/b/3").exists());
        bucket.delete(&["a/0".to_owned()]).await.unwrap();
        assert_eq!(
            bucket.list("a", "0", 9).await.unwrap(),
            ["1", "2", "b/3"].map(|name| Listed { name: name.into(), bytes: 2 })
        );
        assert_eq!(bucket.list("a", "1", 1).await.unwrap(), [Listed { name: "2".into(), bytes: 2 }]);
        assert_eq!(bucket.folders("a").await.unwrap(), ["b"]);
        assert_eq!(bucket.get("a/0", 2).await, Err(Error::Missing("a/0".into())));
        assert!(bucket.get("a/1", 1).await.is_err() && bucket.get_range("a/1", 1..2).await.unwrap() == "y");
    }
}
