//! Finds and reads archived batches, a block at a time.

use std::{ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use cauce_proto::{Error, Reason, Result};
use cauce_storage::Entry;
use tokio::time::timeout;

use super::{Archive, Object, Spot, promptly, silence};
use crate::{ledger::Place, objects::Request};

const DOWNLOAD_TIME_MAX: Duration = Duration::from_secs(120);

impl Archive {
    /// The first batches among `offsets` that have a timestamp of `time` or later: one whatever its size, and more while they fit. Empty
    /// only if there is none.
    pub async fn read(
        self: &Arc<Self>,
        place: Place,
        offsets: Range<u64>,
        time: i64,
        bytes_max: usize,
    ) -> Result<Vec<Entry>> {
        let mut at = offsets.start;
        while let Some((object, spot)) = promptly(self.locate(place, at..offsets.end, time)).await? {
            let (block, mut bytes) = (promptly(self.block(place, object, spot)).await?, 0);
            let is_wanted = |entry: &&Entry| entry.envelope.offset_end() > at && entry.envelope.time_max >= time;
            let wanted = block.iter().skip_while(|entry| !is_wanted(entry)).take_while(|entry| {
                bytes += entry.size();
                entry.envelope.offset < offsets.end && (bytes == entry.size() || bytes <= bytes_max)
            });
            let mut entries = Vec::from_iter(wanted.cloned());
            // A caller pays for what it gets, so a little of a block must not keep all of it in memory.
            if 2 * entries.iter().map(Entry::size).sum::<usize>() < spot.block.bytes as usize {
                for bytes in entries.iter_mut().flat_map(|entry| [&mut entry.payload, &mut entry.envelope.tags]) {
                    *bytes = Bytes::copy_from_slice(bytes);
                }
            }
            at = spot.block.offset_end;
            if !entries.is_empty() {
                if bytes_max > 1 {
                    self.read_ahead(place, at..offsets.end);
                }
                return Ok(entries);
            }
        }
        Ok(Vec::new())
    }

    /// Fails unless the store, as it is now, has objects for all these offsets.
    pub async fn check_whole(&self, place: Place, offsets: Range<u64>) -> Result<()> {
        self.forget_listings(place);
        let mut at = offsets.start;
        while at < offsets.end {
            at = promptly(self.object_at(place, at)).await?.end;
        }
        Ok(())
    }

    /// A page of a partition's objects as they are now: the first that end after this offset.
    pub(super) async fn list(&self, place: Place, offset: u64) -> Result<Arc<[Object]>> {
        self.listings.forget((place, offset)..=(place, offset));
        self.listing(place, offset).await
    }

    fn read_ahead(self: &Arc<Self>, place: Place, offsets: Range<u64>) {
        if offsets.is_empty() || self.downloads.available_permits() == 0 {
            return;
        }
        let archive = self.clone();
        tokio::spawn(async move {
            if let Ok(Some((object, spot))) = promptly(archive.locate(place, offsets, i64::MIN)).await {
                let _left_in_the_cache = archive.block(place, object, spot).await;
            }
        });
    }

    async fn locate(&self, place: Place, mut offsets: Range<u64>, time: i64) -> Result<Option<(Object, Spot)>> {
        while !offsets.is_empty() {
            let object = self.object_at(place, offsets.start).await?;
            if object.time_max >= time {
                let has_it = |Spot { block, .. }: &&Spot| block.offset_end > offsets.start && block.time_max >= time;
                if let Some(&spot) = self.index(place, object).await?.iter().find(has_it) {
                    return Ok(Some((object, spot)));
                }
            }
            offsets.start = object.end;
        }
        Ok(None)
    }

    async fn object_at(&self, place: Place, offset: u64) -> Result<Object> {
        let find = |listing: &[Object]| {
            listing[listing.partition_point(|it| it.end <= offset)..].iter().find(|it| it.start <= offset).copied()
        };
        if let Some((_, from)) = self.listings.last_in((place, 0)..=(place, offset))
            && let Some(object) = find(&self.listing(place, from).await?)
        {
            return Ok(object);
        }
        let found = find(&self.list(place, offset).await?);
        let folder = || self.folder(place);
        found.ok_or_else(|| {
            Error::internal(format_args!("the archive has no object with offset {offset} in {}", folder()))
        })
    }

    async fn listing(&self, place: Place, offset: u64) -> Result<Arc<[Object]>> {
        let load = || {
            let (objects, folder, page_size) = (self.objects.clone(), self.folder(place), self.page_size);
            self.download(
                move || objects.list(folder, Object::name_before(offset), page_size),
                |listed| {
                    let listing = Vec::from_iter(listed.iter().filter_map(Object::of));
                    Ok((listing[..].into(), size_of_val(&listing[..])))
                },
            )
        };
        self.listings.get((place, offset), load).await
    }

    fn forget_listings(&self, place: Place) {
        self.listings.forget((place, 0)..=(place, u64::MAX));
    }

    async fn index(&self, place: Place, object: Object) -> Result<Arc<[Spot]>> {
        let load = || {
            let (objects, name) = (self.objects.clone(), self.name(place, &object));
            self.download(
                move || objects.get_range(name, object.head()),
                move |head| object.parse_index(&head).map(|spots| (spots[..].into(), size_of_val(&spots[..]))),
            )
        };
        self.indexes.get((place, object), load).await.inspect_err(|error| self.doubt_listing(place, error))
    }

    async fn block(&self, place: Place, object: Object, spot: Spot) -> Result<Arc<[Entry]>> {
        let load = || {
            let (objects, name) = (self.objects.clone(), self.name(place, &object));
            self.download(
                move || objects.get_range(name, spot.range()),
                move |bytes| {
                    let entries = object.parse_block(spot.block, bytes)?;
                    let size = spot.block.bytes as usize + size_of_val(&entries[..]);
                    Ok((entries.into(), size))
                },
            )
        };
        self.blocks
            .get((place, object, spot.position), load)
            .await
            .inspect_err(|error| self.doubt_listing(place, error))
    }

    /// An object that is missing or damaged may have been put back, and another may overlap it.
    fn doubt_listing(&self, place: Place, error: &Error) {
        if error.reason() == Reason::Internal {
            self.forget_listings(place);
        }
    }

    fn download<T, V, R, P>(&self, request: R, parse: P) -> impl Future<Output = Result<V>> + use<T, V, R, P>
    where
        R: FnOnce() -> Request<T>,
        P: FnOnce(T) -> Result<V>,
    {
        let turns = self.downloads.clone();
        async move {
            let _turn = promptly(async { Ok(turns.acquire().await) }).await?;
            let loaded =
                timeout(DOWNLOAD_TIME_MAX, request()).await.unwrap_or_else(|_| Err(silence(DOWNLOAD_TIME_MAX)));
            // A caller must not take it for the partition that is not found.
            let loaded = loaded.map_err(|error| if error.is_transient() { error } else { Error::internal(error) });
            loaded.and_then(parse).inspect_err(|error| tracing::warn!(%error, "cannot read the archive"))
        }
    }
}
