//! An object store that is slow now and then, fails with the weather, and may have done what it says it has not.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use bytes::Bytes;
use cauce_objects::Listed;
use cauce_proto::{Error, Reason, Result};
use futures_util::FutureExt;

use super::{World, one_in, pause};
use crate::objects::{Objects, Request};

pub struct SimStore(pub Arc<World>);

type Contents = BTreeMap<String, Bytes>;

impl SimStore {
    fn request<T: Send + 'static>(&self, act: impl FnOnce(&mut Contents) -> Result<T> + Send + 'static) -> Request<T> {
        let world = self.0.clone();
        // It goes on without its caller, as a request that has been sent does.
        let served = tokio::spawn(async move {
            let mishap = || if world.has_mishap() { Err(Error::unavailable("the store has failed")) } else { Ok(()) };
            let stalls = one_in(50) && !world.weather.lock().is_healed;
            pause(0..if stalls { 4000 } else { 30 }).await;
            let answer = mishap().and_then(|()| act(&mut world.objects.lock()));
            mishap().and(answer)
        });
        served.map(|served| served.map_err(Error::unavailable)?).boxed()
    }
}

impl Objects for SimStore {
    fn put(&self, name: String, parts: Vec<Bytes>) -> Request<()> {
        self.request(move |contents| {
            contents.insert(name, parts.concat().into());
            Ok(())
        })
    }

    fn get_range(&self, name: String, range: Range<u64>) -> Request<Bytes> {
        if name.contains("/topics/") {
            self.0.count("archive reads", 1);
        }
        self.request(move |contents| {
            let object = contents.get(&name).ok_or(Error::new(Reason::NotFound, "the object is missing"))?;
            Ok(object.slice(range.start as usize..range.end as usize))
        })
    }

    fn list(&self, folder: String, after: String, count_max: usize) -> Request<Vec<Listed>> {
        self.request(move |contents| {
            Ok(under(contents, &folder).filter(|it| it.name > after).take(count_max).collect())
        })
    }

    fn folders(&self, folder: String) -> Request<Vec<String>> {
        self.request(move |contents| {
            let mut names =
                Vec::from_iter(under(contents, &folder).filter_map(|it| Some(it.name.split_once('/')?.0.to_owned())));
            names.dedup();
            Ok(names)
        })
    }

    fn delete(&self, names: Vec<String>) -> Request<()> {
        self.request(move |contents| {
            contents.retain(|name, _| !names.contains(name));
            Ok(())
        })
    }
}

fn under(contents: &Contents, folder: &str) -> impl Iterator<Item = Listed> {
    let listed = move |(name, bytes): (&String, &Bytes)| {
        Some(Listed { name: name.strip_prefix(folder)?.strip_prefix('/')?.to_owned(), bytes: bytes.len() as u64 })
    };
    contents.iter().filter_map(listed)
}
