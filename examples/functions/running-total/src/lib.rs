//! For each JSON record, emits its key's count and total so far. `--set field=amount` names the integer to add up.

use cauce_guest::prelude::*;
use serde_json::{Map, Value};

#[derive(Deserialize)]
struct RunningTotal {
    field: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Sum {
    count: u64,
    total: i64,
}

impl Function for RunningTotal {
    type Input = Map<String, Value>;
    type State = Sum;
    type Output = Sum;

    fn on_record(&self, record: Self::Input, sum: &mut Sum, cx: &mut Context<Self>) -> Result<()> {
        let Some(amount) = record.get(&self.field).and_then(Value::as_i64) else {
            return Err(Error::reject(format!("the field {:?} is missing or not an integer", self.field)));
        };
        sum.count += 1;
        sum.total = sum.total.checked_add(amount).ok_or_else(|| Error::reject("the total overflows"))?;
        cx.emit(*sum);
        Ok(())
    }
}
export!(RunningTotal);

#[test]
fn a_bad_amount_is_not_counted() -> Result<()> {
    let mut totals = Harness::<RunningTotal>::with_settings(&[("field", "amount")])?;
    let mut pay = |amount: Value| totals.send("ann", Map::from_iter([("amount".into(), amount)]));
    pay(5.into())?;
    assert!(pay("five".into()).is_err() && pay(i64::MAX.into()).is_err());
    pay((-2).into())?;
    assert_eq!(totals.take_output("ann"), [Sum { count: 1, total: 5 }, Sum { count: 2, total: 3 }]);
    Ok(())
}
