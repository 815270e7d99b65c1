//! A file for `cauce produce`: once it has passed the check, every row that was counted is read, and is a JSON object.
#![no_main]
#![allow(dead_code)]

use std::{
    fs::File,
    io::{Seek, Write},
};

use clap::Parser;
use rustix::fs::{MemfdFlags, memfd_create};
use serde::de::IgnoredAny;

// By their paths, since the CLI's crate would bring the broker.
#[path = "../../cli/src/args.rs"]
mod args;
#[allow(unused_imports)]
#[path = "../../cli/src/input/mod.rs"]
mod input;
#[path = "../../cli/src/output.rs"]
mod output;
#[path = "../../cli/src/record_json.rs"]
mod record_json;

use input::{Fields, Form, Input, Rules, Source};

/// An input's first byte chooses one of these, or else `--records`.
const FLAGS: [&str; 7] = [
    "",
    "--key k",
    "--time t",
    "--time t --time-format month-first",
    "--decimal comma --text k",
    "--unquoted --delimiter ;",
    "--header-line 2",
];

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Flags {
    #[command(flatten)]
    fields: Fields,
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, text)) = bytes.split_first() else { return };
    let flags = FLAGS.get(usize::from(choice) % (FLAGS.len() + 1));
    let form =
        flags.map_or(Form::Records, |flags| Form::Rows(Flags::parse_from(flags.split_whitespace()).fields.into()));
    let mut file = File::from(memfd_create("input", MemfdFlags::empty()).unwrap());
    file.write_all(text).and_then(|()| file.rewind()).unwrap();

    let Ok(input) = Input::check(Source::new("it".into(), file).unwrap(), form, Rules::plain(3)) else { return };
    let rows = Vec::from_iter(input.rows.map(Result::unwrap));
    assert_eq!(input.count, Some(rows.len() as u64));
    for value in rows.into_iter().filter(|_| flags.is_some()).map(|row| row.record.value.unwrap()) {
        assert!(value.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(&value).is_ok(), "{value:?}");
    }
});
