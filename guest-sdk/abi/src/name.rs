//! The names of a key's entries: runs of parts whose bytes sort as the parts do.

const BYTES: u8 = 1;
const TEXT: u8 = 2;
const NEGATIVE: u8 = 3;
const NATURAL: u8 = 4;

/// Begins no part, so all the names that begin with some parts are below those parts followed by this.
pub const BEYOND: u8 = 0xff;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Bytes(Vec<u8>),
    Text(String),
    /// From the least `i64` to the greatest `u64`.
    Integer(i128),
}

pub fn write_bytes(name: &mut Vec<u8>, bytes: &[u8]) {
    write_escaped(name, BYTES, bytes);
}

pub fn write_text(name: &mut Vec<u8>, text: &str) {
    write_escaped(name, TEXT, text.as_bytes());
}

pub fn write_integer(name: &mut Vec<u8>, integer: i128) {
    name.push(if integer < 0 { NEGATIVE } else { NATURAL });
    name.extend_from_slice(&(integer as u64).to_be_bytes());
}

/// Takes the first part off a name, unless it does not begin with one.
pub fn read(name: &mut &[u8]) -> Option<Part> {
    match *name.split_off_first()? {
        BYTES => read_escaped(name).map(Part::Bytes),
        TEXT => String::from_utf8(read_escaped(name)?).ok().map(Part::Text),
        NEGATIVE => Some(Part::Integer(i64::from_be_bytes(name.split_off(..8)?.try_into().ok()?).into())),
        NATURAL => Some(Part::Integer(u64::from_be_bytes(name.split_off(..8)?.try_into().ok()?).into())),
        _ => None,
    }
}

fn write_escaped(name: &mut Vec<u8>, kind: u8, bytes: &[u8]) {
    name.push(kind);
    for run in bytes.split_inclusive(|&byte| byte == 0) {
        name.extend_from_slice(run);
        name.extend(run.ends_with(&[0]).then_some(BEYOND));
    }
    name.push(0);
}

fn read_escaped(name: &mut &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        match (*name.split_off_first()?, name.strip_prefix(&[BEYOND])) {
            (0, None) => return Some(bytes),
            (0, Some(rest)) => {
                bytes.push(0);
                *name = rest;
            }
            (byte, _) => bytes.push(byte),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_sort_as_their_parts_do_and_read_back() {
        let bytes = [&b""[..], b"\0", b"\0\0", b"\0\xff", b"\x01", b"\xff"].map(|bytes| Part::Bytes(bytes.into()));
        let texts = ["", "a", "a\0", "a\0b", "ab", "é"].map(|text| Part::Text(text.into()));
        let integers = [i64::MIN.into(), -1, 0, 255, 256, u64::MAX.into()].map(Part::Integer);
        let parts = [bytes, texts, integers].concat();
        let pairs = Vec::from_iter(parts.iter().flat_map(|first| parts.iter().map(move |second| [first, second])));
        let names = pairs.iter().map(|pair| {
            let mut name = Vec::new();
            pair.iter().for_each(|part| match part {
                Part::Bytes(bytes) => write_bytes(&mut name, bytes),
                Part::Text(text) => write_text(&mut name, text),
                Part::Integer(integer) => write_integer(&mut name, *integer),
            });
            let mut rest = &name[..];
            assert_eq!([read(&mut rest), read(&mut rest)], pair.map(|part| Some(part.clone())));
            assert!(rest.is_empty());
            name
        });
        assert!(pairs.is_sorted() && Vec::from_iter(names).is_sorted_by(|a, b| a < b));
    }
}
