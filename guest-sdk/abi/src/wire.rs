//! The pieces that items are made of.

/// The size that stands for an absent byte string.
const ABSENT: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed buffer: {0}")]
pub struct Malformed(pub(crate) &'static str);

/// A name and a value.
pub type Header<'a> = (&'a str, Option<&'a [u8]>);

/// A record's headers, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headers<'a> {
    /// Known to hold whole headers.
    fields: Fields<'a>,
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    fn next(&mut self) -> Option<Header<'a>> {
        self.fields.header().ok()
    }
}

/// Appends the fields of one item.
pub(crate) struct ItemWriter<'a>(&'a mut Vec<u8>);

impl ItemWriter<'_> {
    pub fn write(buffer: &mut Vec<u8>, kind: u8, fields: impl FnOnce(&mut ItemWriter)) {
        buffer.push(kind);
        ItemWriter(buffer).sized(fields);
    }

    #[inline]
    pub fn u32(&mut self, number: u32) -> &mut Self {
        self.0.extend_from_slice(&number.to_le_bytes());
        self
    }

    #[inline]
    pub fn u64(&mut self, number: u64) -> &mut Self {
        self.0.extend_from_slice(&number.to_le_bytes());
        self
    }

    #[inline]
    pub fn bytes(&mut self, bytes: Option<&[u8]>) -> &mut Self {
        self.u32(bytes.map_or(ABSENT, |bytes| bytes.len() as u32));
        self.0.extend_from_slice(bytes.unwrap_or_default());
        self
    }

    pub fn headers<'h>(&mut self, headers: impl IntoIterator<Item = Header<'h>>) {
        self.sized(|writer| {
            for (name, value) in headers {
                writer.bytes(Some(name.as_bytes())).bytes(value);
            }
        });
    }

    #[inline]
    fn sized(&mut self, fields: impl FnOnce(&mut ItemWriter)) {
        self.u32(0);
        let start = self.0.len();
        fields(self);
        let size = (self.0.len() - start) as u32;
        self.0[start - 4..start].copy_from_slice(&size.to_le_bytes());
    }
}

/// Takes fields off the front of some bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    /// Each item's kind and fields. An error ends them.
    pub fn items(buffer: &'a [u8]) -> impl Iterator<Item = Result<(u8, Self), Malformed>> {
        let mut rest = Self(buffer);
        std::iter::from_fn(move || {
            let kind = *rest.0.split_off_first()?;
            Some(rest.sized().map(|fields| (kind, fields)).inspect_err(|_| rest = Self::default()))
        })
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_le_bytes)
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        match self.u32()? {
            ABSENT => Ok(None),
            size => self.0.split_off(..size as usize).map(Some).ok_or(Malformed("a size reaches beyond its item")),
        }
    }

    #[inline]
    pub fn text(&mut self) -> Result<&'a str, Malformed> {
        str::from_utf8(self.sized()?.0).map_err(|_| Malformed("a name or message is not UTF-8"))
    }

    #[inline]
    pub fn headers(&mut self) -> Result<Headers<'a>, Malformed> {
        let fields = self.sized()?;
        let mut unchecked = fields;
        while !unchecked.0.is_empty() {
            unchecked.header()?;
        }
        Ok(Headers { fields })
    }

    fn header(&mut self) -> Result<Header<'a>, Malformed> {
        Ok((self.text()?, self.bytes()?))
    }

    #[inline]
    fn sized(&mut self) -> Result<Self, Malformed> {
        self.bytes()?.map(Self).ok_or(Malformed("a required field is absent"))
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (array, rest) = self.0.split_first_chunk().ok_or(Malformed("an item ends inside a number"))?;
        self.0 = rest;
        Ok(*array)
    }
}
