//! The seam between logs and the file system.

use std::{
    fs,
    io::{self, ErrorKind, IoSlice},
    ops::Range,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use rustix::{
    buffer::spare_capacity,
    io::{pread, pwritev, retry_on_intr},
};

use crate::{Error, Result};

/// A file system. A write lasts once its file is synced; a new or removed name, once its folder is.
pub trait Disk: Send + Sync {
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>>;
    /// Creates its parents too, and succeeds if it exists.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    fn sync_dir(&self, path: &Path) -> io::Result<()>;
    /// Writes out all that is dirty on the file system that holds `dir`, which makes syncs cheaper. Returns `true` if a file
    /// is durable now, unless its own [`check`](DiskFile::check) fails.
    fn write_back(&self, _dir: &Path) -> bool {
        false
    }
    /// Removes a file, or a folder with all it holds. Succeeds if there is none.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Renames a file within its folder, or moves anything to a folder that is not used again.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Of the file system that holds `path`.
    fn space(&self, path: &Path) -> io::Result<Space>;
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    pub free: u64,
    pub total: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Also reads, and creates the file if it is missing.
    Write,
}

pub trait DiskFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    /// Returns fewer bytes than asked only at the end of the file.
    fn read(&self, position: u64, length: usize) -> io::Result<Vec<u8>>;
    fn write(&self, position: u64, parts: &[&[u8]]) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Begins to write these bytes out, so that a later sync has less to wait for. It promises nothing.
    fn hasten(&self, _bytes: Range<u64>) -> io::Result<()> {
        Ok(())
    }
    /// These bytes will not be read soon, so their memory is better used for others.
    fn evict(&self, _bytes: Range<u64>) {}
    /// Fails if writing it back has failed since it was last synced or checked.
    fn check(&self) -> io::Result<()> {
        self.sync()
    }
}

/// An open file whose errors name it.
pub(crate) struct File {
    path: PathBuf,
    inner: Box<dyn DiskFile>,
}

impl File {
    pub fn open(disk: &dyn Disk, path: PathBuf, access: Access) -> Result<Self> {
        let inner = disk.open(&path, access).map_err(Error::io("open", &path))?;
        Ok(Self { path, inner })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size(&self) -> Result<u64> {
        self.inner.size().map_err(Error::io("measure", &self.path))
    }

    pub fn read(&self, position: u64, length: usize) -> Result<Bytes> {
        self.inner.read(position, length).map(Bytes::from).map_err(Error::io("read", &self.path))
    }

    pub fn write(&self, position: u64, parts: &[&[u8]]) -> Result<()> {
        self.inner.write(position, parts).map_err(Error::io("write", &self.path))
    }

    /// Returns whether there was anything to cut.
    pub fn cut(&self, size: u64) -> Result<bool> {
        let longer = self.size()? > size;
        if longer {
            self.inner.truncate(size).map_err(Error::io("truncate", &self.path))?;
        }
        Ok(longer)
    }

    pub fn sync(&self) -> Result<()> {
        self.inner.sync().map_err(Error::io("sync", &self.path))
    }

    pub fn hasten(&self, bytes: Range<u64>) -> Result<()> {
        self.inner.hasten(bytes).map_err(Error::io("sync", &self.path))
    }

    pub fn evict(&self, bytes: Range<u64>) {
        self.inner.evict(bytes);
    }

    pub fn check(&self) -> Result<()> {
        self.inner.check().map_err(Error::io("sync", &self.path))
    }

    pub fn damaged(&self, position: u64, what: &'static str) -> Error {
        Error::Damaged { path: self.path.clone(), position, what }
    }
}

/// The operating system's file system.
pub struct OsDisk;

impl Disk for OsDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let write = access == Access::Write;
        Ok(Box::new(fs::File::options().read(true).write(write).create(write).truncate(false).open(path)?))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        fs::File::open(path)?.sync_all()
    }

    #[cfg(target_os = "linux")]
    fn write_back(&self, dir: &Path) -> bool {
        // Others, such as FUSE, may return from `syncfs` before the data is safe.
        const EXT4_AND_XFS: [rustix::fs::FsWord; 2] = [0xef53, 0x5846_5342];
        fs::File::open(dir).is_ok_and(|dir| {
            rustix::fs::syncfs(&dir).is_ok()
                && rustix::fs::fstatfs(&dir).is_ok_and(|system| EXT4_AND_XFS.contains(&system.f_type))
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        let blocks = rustix::fs::statvfs(path)?;
        Ok(Space { free: blocks.f_bavail * blocks.f_frsize, total: blocks.f_blocks * blocks.f_frsize })
    }
}

impl DiskFile for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, position: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let at = position + bytes.len() as u64;
            if retry_on_intr(|| pread(self, spare_capacity(&mut bytes), at))? == 0 {
                break;
            }
        }
        bytes.truncate(length);
        Ok(bytes)
    }

    fn write(&self, mut position: u64, parts: &[&[u8]]) -> io::Result<()> {
        let mut slices: Vec<_> = parts.iter().filter(|part| !part.is_empty()).map(|part| IoSlice::new(part)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let count = retry_on_intr(|| pwritev(self, rest, position))?;
            if count == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
            position += count as u64;
            IoSlice::advance_slices(&mut rest, count);
        }
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    /// It does not wait, and so leaves any error of the writing for the sync to report.
    #[cfg(target_os = "linux")]
    fn hasten(&self, bytes: Range<u64>) -> io::Result<()> {
        sync_file_range(self, bytes, libc::SYNC_FILE_RANGE_WRITE)
    }

    #[cfg(target_os = "linux")]
    fn evict(&self, Range { start, end }: Range<u64>) {
        use rustix::fs::{Advice, fadvise};
        let _only_advice = fadvise(self, start, (end - start).try_into().ok(), Advice::DontNeed);
    }

    /// Unlike a sync, it does not have the device flush its cache once more.
    #[cfg(target_os = "linux")]
    fn check(&self) -> io::Result<()> {
        sync_file_range(self, 0..0, libc::SYNC_FILE_RANGE_WAIT_BEFORE)
    }
}

/// An empty range goes on to the end of the file.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn sync_file_range(file: &fs::File, Range { start, end }: Range<u64>, flags: libc::c_uint) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    // SAFETY: it takes no pointer, and the file is open.
    match unsafe { libc::sync_file_range(file.as_raw_fd(), start as _, (end - start) as _, flags) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
