//! Emits each record unchanged but for its key, which is the text of the JSON field named by `--set field=NAME`.

use std::collections::BTreeMap;

use cauce_guest::prelude::*;
use serde_json::value::RawValue;

#[derive(Deserialize)]
struct Rekey {
    field: String,
}

impl Function for Rekey {
    type Input = Raw;
    type State = ();
    type Output = Raw;

    fn on_record(&self, value: Raw, _: &mut (), cx: &mut Context<Self>) -> Result<()> {
        // Fields stay as text, so that a long number keeps its digits.
        let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(value.0.as_deref().unwrap_or_default())
            .map_err(|error| Error::reject(format!("the value is not a JSON object: {error}")))?;
        let key: String = match fields.get(&self.field).map(|field| field.get()) {
            None | Some("null") => return Err(Error::reject(format!("the field {:?} is missing", self.field))),
            Some(quoted) if quoted.starts_with('"') => serde_json::from_str(quoted).map_err(Error::reject)?,
            Some(text) => text.to_owned(),
        };
        cx.send(cx.forward(value).with_key(key));
        Ok(())
    }
}
export!(Rekey);

#[test]
fn only_the_key_changes() -> Result<()> {
    let mut rekey = Harness::new(Rekey { field: "id".into() });
    for (json, key) in [(r#"{"id": 12345678901234567890123}"#, "12345678901234567890123"), (r#"{"id":"a\"b"}"#, "a\"b")]
    {
        let message =
            Message::new(Raw(Some(json.into()))).with_header("h", "1").with_timestamp(Timestamp::from_millis(9));
        rekey.send_message(message.clone().with_key("old"))?;
        assert_eq!(rekey.take_messages(), [message.with_key(key)]);
    }
    Ok(())
}
