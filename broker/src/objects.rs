//! The seam between the archive and its object store.

use std::{ops::Range, sync::LazyLock};

use bytes::Bytes;
use cauce_objects::{Bucket, Listed};
use cauce_proto::{Error, Reason, Result};
use futures_util::{FutureExt, future::BoxFuture};
use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

/// An object that is missing is `NotFound`, and any other failure `Unavailable`.
pub type Request<T> = BoxFuture<'static, Result<T>>;

/// As [`Bucket`] has them.
pub trait Objects: Send + Sync {
    fn put(&self, name: String, parts: Vec<Bytes>) -> Request<()>;
    fn get_range(&self, name: String, range: Range<u64>) -> Request<Bytes>;
    fn list(&self, folder: String, after: String, count_max: usize) -> Request<Vec<Listed>>;
    fn folders(&self, folder: String) -> Request<Vec<String>>;
    fn delete(&self, names: Vec<String>) -> Request<()>;
}

impl Objects for Bucket {
    fn put(&self, name: String, parts: Vec<Bytes>) -> Request<()> {
        request(self, |bucket| async move { bucket.put(&name, parts).await })
    }

    fn get_range(&self, name: String, range: Range<u64>) -> Request<Bytes> {
        request(self, |bucket| async move { bucket.get_range(&name, range).await })
    }

    fn list(&self, folder: String, after: String, count_max: usize) -> Request<Vec<Listed>> {
        request(self, |bucket| async move { bucket.list(&folder, &after, count_max).await })
    }

    fn folders(&self, folder: String) -> Request<Vec<String>> {
        request(self, |bucket| async move { bucket.folders(&folder).await })
    }

    fn delete(&self, names: Vec<String>) -> Request<()> {
        request(self, |bucket| async move { bucket.delete(&names).await })
    }
}

/// Runs on threads of its own, since the client hashes a whole object without yielding. Dropping it cancels it.
pub fn request<T: Send + 'static, F>(bucket: &Bucket, call: impl FnOnce(Bucket) -> F) -> Request<T>
where
    F: Future<Output = cauce_objects::Result<T>> + Send + 'static,
{
    static THREADS: LazyLock<Runtime> = LazyLock::new(|| {
        let threads = Builder::new_multi_thread().worker_threads(2).thread_name("objects").enable_all().build();
        threads.expect("the system has threads")
    });
    let refusal = |error| match error {
        cauce_objects::Error::Missing(_) => Error::new(Reason::NotFound, error),
        cauce_objects::Error::Unusable(_) => Error::invalid(error),
        cauce_objects::Error::Failed(_) => Error::unavailable(error),
    };
    let running = AbortOnDropHandle::new(THREADS.spawn(call(bucket.clone())));
    running.map(move |ended| ended.map_err(Error::unavailable)?.map_err(refusal)).boxed()
}
