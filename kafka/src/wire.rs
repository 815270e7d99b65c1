//! The protocol's types. A message's *flexible* versions have varints for lengths, and tagged fields after each struct.

use bytes::{Buf, BufMut, Bytes, BytesMut};

/// How many elements all the arrays of one message may have together.
pub const ELEMENTS_MAX: usize = 32_768;
const STRING_BYTES_MAX: usize = i16::MAX as usize;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the message ends early")]
    Truncated,
    #[error("the message has more than {ELEMENTS_MAX} elements")]
    TooMany,
    #[error("the message is malformed: {0}")]
    Malformed(&'static str),
    #[error("version {version} of API {key} is not supported")]
    Unsupported { key: i16, version: i16 },
}

pub struct Reader {
    pub bytes: Bytes,
    pub version: i16,
    pub is_flexible: bool,
    /// Of all arrays so far.
    pub elements: usize,
}

pub struct Writer {
    pub bytes: BytesMut,
    pub version: i16,
    pub is_flexible: bool,
}

pub trait Wire: Sized {
    fn read(reader: &mut Reader) -> Result<Self>;
    fn write(&self, writer: &mut Writer);
}

/// All zeros for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uuid(pub u128);

/// Record batches, which travel end to end. They are read as one piece, and null as none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Records(pub Vec<Bytes>);

/// Of a length, outside the flexible versions.
#[derive(Clone, Copy)]
enum Width {
    Short,
    Long,
}

impl Reader {
    pub fn new(bytes: Bytes, version: i16, is_flexible: bool) -> Self {
        Self { bytes, version, is_flexible, elements: 0 }
    }

    /// All are optional, and none says anything that Cauce needs.
    pub fn skip_tags(&mut self) -> Result<()> {
        for _ in 0..if self.is_flexible { self.varint()? } else { 0 } {
            let (_tag, size) = (self.varint()?, self.varint()?);
            self.take(size as usize)?;
        }
        Ok(())
    }

    fn take(&mut self, count: usize) -> Result<Bytes> {
        if count <= self.bytes.len() { Ok(self.bytes.split_to(count)) } else { Err(Error::Truncated) }
    }

    fn varint(&mut self) -> Result<u32> {
        let mut value = 0_u64;
        for shift in [0, 7, 14, 21, 28] {
            let byte = self.bytes.try_get_u8().map_err(|_| Error::Truncated)?;
            value |= u64::from(byte & 0x7f) << shift;
            if let (0, Ok(value)) = (byte & 0x80, u32::try_from(value)) {
                return Ok(value);
            }
        }
        Err(Error::Malformed("a varint is too large"))
    }

    /// `None` for null.
    fn length(&mut self, width: Width) -> Result<Option<usize>> {
        let length = match (self.is_flexible, width) {
            (true, _) => i64::from(self.varint()?) - 1,
            (false, Width::Short) => i16::read(self)?.into(),
            (false, Width::Long) => i32::read(self)?.into(),
        };
        Ok(length.try_into().ok())
    }

    fn string(&mut self, length: usize) -> Result<String> {
        if length > STRING_BYTES_MAX {
            return Err(Error::Malformed("a string is too long"));
        }
        str::from_utf8(&self.take(length)?).map(str::to_owned).map_err(|_| Error::Malformed("a string is not UTF-8"))
    }

    fn array<T: Wire>(&mut self, count: usize) -> Result<Vec<T>> {
        self.elements = self.elements.saturating_add(count);
        if self.elements > ELEMENTS_MAX {
            return Err(Error::TooMany);
        }
        (0..count).map(|_| T::read(self)).collect()
    }
}

impl Writer {
    pub fn new(version: i16, is_flexible: bool) -> Self {
        Self { bytes: BytesMut::new(), version, is_flexible }
    }

    pub fn no_tags(&mut self) {
        if self.is_flexible {
            self.bytes.put_u8(0);
        }
    }

    fn length(&mut self, width: Width, length: Option<usize>) {
        let length = length.map_or(-1, |length| length as i32);
        match (self.is_flexible, width) {
            (true, _) => {
                let mut rest = (length + 1) as u32;
                while rest >= 0x80 {
                    self.bytes.put_u8(rest as u8 | 0x80);
                    rest >>= 7;
                }
                self.bytes.put_u8(rest as u8);
            }
            (false, Width::Short) => self.bytes.put_i16(length as i16),
            (false, Width::Long) => self.bytes.put_i32(length),
        }
    }

    /// One that no client could read is cut short.
    fn string(&mut self, text: &str) {
        let text = &text[..text.floor_char_boundary(STRING_BYTES_MAX)];
        self.length(Width::Short, Some(text.len()));
        self.bytes.put_slice(text.as_bytes());
    }

    fn blob(&mut self, bytes: &Bytes) {
        self.pieces(std::slice::from_ref(bytes));
    }

    fn pieces(&mut self, pieces: &[Bytes]) {
        self.length(Width::Long, Some(pieces.iter().map(Bytes::len).sum()));
        pieces.iter().for_each(|piece| self.bytes.put_slice(piece));
    }

    fn array<T: Wire>(&mut self, elements: &[T]) {
        self.length(Width::Long, Some(elements.len()));
        elements.iter().for_each(|element| element.write(self));
    }
}

macro_rules! integers {
    ($($kind:ty: $get:ident, $put:ident;)*) => {$(
        impl Wire for $kind {
            fn read(reader: &mut Reader) -> Result<Self> {
                reader.bytes.$get().map_err(|_| Error::Truncated)
            }

            fn write(&self, writer: &mut Writer) {
                writer.bytes.$put(*self);
            }
        }
    )*};
}

integers! {
    i8: try_get_i8, put_i8;
    i16: try_get_i16, put_i16;
    i32: try_get_i32, put_i32;
    i64: try_get_i64, put_i64;
    u128: try_get_u128, put_u128;
}

/// The types that begin with a length, each with its nullable form.
macro_rules! counted {
    ($($(for $element:ident,)? impl $kind:ty: $width:ident, $read:ident, $write:ident;)*) => {$(
        impl$(<$element: Wire>)? Wire for Option<$kind> {
            fn read(reader: &mut Reader) -> Result<Self> {
                reader.length(Width::$width)?.map(|length| reader.$read(length)).transpose()
            }

            fn write(&self, writer: &mut Writer) {
                match self {
                    Some(value) => writer.$write(value),
                    None => writer.length(Width::$width, None),
                }
            }
        }

        impl$(<$element: Wire>)? Wire for $kind {
            fn read(reader: &mut Reader) -> Result<Self> {
                <Option<Self>>::read(reader)?.ok_or(Error::Malformed("a field that cannot be null is"))
            }

            fn write(&self, writer: &mut Writer) {
                writer.$write(self);
            }
        }
    )*};
}

counted! {
    impl String: Short, string, string;
    impl Bytes: Long, take, blob;
    for T, impl Vec<T>: Long, array, array;
}

impl Wire for bool {
    fn read(reader: &mut Reader) -> Result<Self> {
        Ok(i8::read(reader)? != 0)
    }

    fn write(&self, writer: &mut Writer) {
        i8::from(*self).write(writer);
    }
}

impl Wire for Uuid {
    fn read(reader: &mut Reader) -> Result<Self> {
        u128::read(reader).map(Self)
    }

    fn write(&self, writer: &mut Writer) {
        self.0.write(writer);
    }
}

impl Wire for Records {
    fn read(reader: &mut Reader) -> Result<Self> {
        Ok(Self(Option::<Bytes>::read(reader)?.into_iter().filter(|bytes| !bytes.is_empty()).collect()))
    }

    fn write(&self, writer: &mut Writer) {
        writer.pieces(&self.0);
    }
}

/// Declares structs. After a field's type come the versions that have it, unless all do, and its value in the others.
macro_rules! structs {
    ($($(#[$doc:meta])* $name:ident {
        $($(#[$field_doc:meta])* $field:ident: $kind:ty $([$versions:expr])? $(= $default:expr)?),* $(,)?
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $kind,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: structs!(@first $($default,)? Default::default(),),)* }
            }
        }

        impl $crate::wire::Wire for $name {
            fn read(reader: &mut $crate::wire::Reader) -> $crate::wire::Result<Self> {
                let message = Self {$(
                    $field: match structs!(@first $(($versions).contains(&reader.version),)? true,) {
                        true => $crate::wire::Wire::read(reader)?,
                        false => structs!(@first $($default,)? Default::default(),),
                    },
                )*};
                reader.skip_tags().map(|()| message)
            }

            fn write(&self, writer: &mut $crate::wire::Writer) {
                $(if structs!(@first $(($versions).contains(&writer.version),)? true,) {
                    $crate::wire::Wire::write(&self.$field, writer);
                })*
                writer.no_tags();
            }
        }
    )*};
    (@first $first:expr, $($rest:expr,)*) => {
        $first
    };
}
pub(crate) use structs;
