//! For trying out failures. Passes any record through unchanged, unless its value is a JSON object such as
//! `{"do": "panic"}`. With `"times": N` it misbehaves on the first N attempts only. `--set obey=false` passes everything.

use std::hint::black_box;

use cauce_guest::prelude::*;

#[derive(Deserialize)]
struct Misbehave {
    obey: Option<bool>,
}

#[derive(Deserialize)]
struct Order {
    r#do: Misdeed,
    times: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Misdeed {
    Reject,
    Retry,
    Panic,
    Loop,
    Grow,
    Recurse,
    Flood,
}

impl Function for Misbehave {
    type Input = Raw;
    type State = ();
    type Output = Raw;

    fn on_record(&self, value: Raw, _: &mut (), cx: &mut Context<Self>) -> Result<()> {
        let object = value.0.as_deref().filter(|json| json.trim_ascii_start().starts_with(b"{"));
        let order = object.and_then(|json| serde_json::from_slice::<Order>(json).ok());
        // Emitting first makes it show if a failed record's output ever leaks.
        cx.send(cx.forward(value.clone()));
        let due = |order: &Order| self.obey != Some(false) && order.times.is_none_or(|times| cx.attempt() <= times);
        let Some(order) = order.filter(due) else { return Ok(()) };
        match order.r#do {
            Misdeed::Reject => Err(Error::reject("told to reject")),
            Misdeed::Retry => Err(Error::retry("told to retry")),
            Misdeed::Panic => panic!("told to panic"),
            Misdeed::Loop => loop {
                black_box(());
            },
            Misdeed::Grow => loop {
                black_box(vec![1u8; 1 << 20].leak());
            },
            Misdeed::Recurse => Err(Error::retry(recurse(0))),
            Misdeed::Flood => loop {
                cx.emit(value.clone());
            },
        }
    }
}
export!(Misbehave);

fn recurse(depth: u64) -> u64 {
    if black_box(true) { black_box(recurse(depth + 1)) + 1 } else { depth }
}

#[test]
fn only_an_order_that_is_due_fails() -> Result<()> {
    let send = |obey, json: &str| Harness::new(Misbehave { obey }).send("k", Raw(Some(json.into())));
    assert_eq!(send(None, r#"{"do": "reject"}"#), Err(Error::reject("told to reject")));
    send(None, r#"{"do": "reject", "times": 0}"#)?;
    send(None, r#"["reject", 1]"#)?;
    send(Some(false), r#"{"do": "panic"}"#)
}
