//! Passes payments on unchanged, but sets aside those whose key is in a table of blocked cards, with the table's value in the
//! header `blocked`.
//!
//! Deploy it with `--input TOPIC --table blocked=COMPACTED_TOPIC --output TOPIC --output declined=TOPIC`.

use cauce_guest::prelude::*;

#[derive(Deserialize)]
struct Blocklist;

impl Function for Blocklist {
    type Input = Raw;
    type State = ();
    type Output = Raw;

    const OUTPUTS: &[&str] = &["declined"];
    const TABLES: &[&str] = &["blocked"];

    fn on_record(&self, payment: Raw, _: &mut (), cx: &mut Context<Self>) -> Result<()> {
        let card = cx.key().ok_or_else(|| Error::reject("the payment has no card as its key"))?;
        match cx.look_up("blocked", card)? {
            Some(Raw(reason)) => {
                cx.send_to("declined", cx.forward(payment).with_header("blocked", reason.unwrap_or_default()))
            }
            None => cx.send(cx.forward(payment)),
        }
        Ok(())
    }
}
export!(Blocklist);

#[test]
fn a_card_is_declined_only_while_it_is_blocked() -> Result<()> {
    let mut rule = Harness::new(Blocklist);
    for (reason, declined) in [(Some("stolen"), 1), (None, 0)] {
        rule.set_in_table("blocked", "ann", Raw(reason.map(Into::into)))?;
        rule.send("ann", Raw(Some("{}".into())))?;
        assert_eq!((rule.take_messages_of("declined").len(), rule.take_messages().len()), (declined, 1 - declined));
    }
    Ok(())
}
