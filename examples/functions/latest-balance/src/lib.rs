//! Emits each account's balance after every movement, for a compacted topic, which then holds the latest. The record's key is
//! the account. A tombstone closes the account, and is passed on.

use cauce_guest::prelude::*;

#[derive(Serialize, Deserialize)]
struct Movement {
    cents: i64,
}

#[derive(Serialize)]
struct Balance {
    cents: i64,
}

#[derive(Deserialize)]
struct LatestBalance;

impl Function for LatestBalance {
    type Input = Option<Movement>;
    type State = i64;
    type Output = Raw;

    fn on_record(&self, movement: Option<Movement>, cents: &mut i64, cx: &mut Context<Self>) -> Result<()> {
        let Some(movement) = movement else {
            *cents = 0;
            cx.emit(Raw(None));
            return Ok(());
        };
        *cents = cents.checked_add(movement.cents).ok_or_else(|| Error::reject("the balance overflows"))?;
        cx.emit(Raw(Some(serde_json::to_vec(&Balance { cents: *cents })?)));
        Ok(())
    }
}
export!(LatestBalance);

#[test]
fn closing_an_account_deletes_its_balance() -> Result<()> {
    let mut balances = Harness::new(LatestBalance);
    for cents in [Some(5), Some(-7), None] {
        balances.send("ann", cents.map(|cents| Movement { cents }))?;
    }
    let values = [Some(r#"{"cents":5}"#), Some(r#"{"cents":-2}"#), None];
    assert_eq!(balances.take_output("ann"), values.map(|value| Raw(value.map(Into::into))));
    assert_eq!(balances.state("ann"), None);
    Ok(())
}
