//! What every file begins with: its kind, its format version, and a few numbers that say whose it is.

use bytes::{Buf, BufMut};

use crate::{Error, Result, disk::File};

/// Eight bytes of magic, a version, `N` numbers, and a checksum of them all.
pub(crate) struct Preamble<const N: usize> {
    pub magic: [u8; 8],
    pub version: u32,
}

impl<const N: usize> Preamble<N> {
    pub const fn size(&self) -> usize {
        8 + 4 + 8 * N + 4
    }

    pub fn encode(&self, numbers: [u64; N]) -> Vec<u8> {
        let mut bytes = self.magic.to_vec();
        bytes.put_u32_le(self.version);
        numbers.into_iter().for_each(|number| bytes.put_u64_le(number));
        bytes.put_u32_le(crc_fast::crc32_iscsi(&bytes));
        bytes
    }

    pub fn read(&self, file: &File) -> Result<[u64; N]> {
        let bytes = file.read(0, self.size())?;
        let Some(mut rest) = bytes.strip_prefix(&self.magic).filter(|_| bytes.len() == self.size()) else {
            return Err(file.damaged(0, "it is missing, or does not begin as a file of its kind"));
        };
        let version = rest.get_u32_le();
        let numbers = [(); N].map(|()| rest.get_u64_le());
        if rest.get_u32_le() != crc_fast::crc32_iscsi(&bytes[..self.size() - 4]) {
            return Err(file.damaged(0, "its preamble fails its checksum"));
        }
        if version > self.version {
            return Err(Error::NewerFormat { path: file.path().to_owned(), version });
        }
        Ok(numbers)
    }
}
