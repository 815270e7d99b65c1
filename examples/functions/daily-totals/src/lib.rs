//! Adds up each account's payments for each day in UTC, and emits the total once the day is over. The record's key is the
//! account. A payment that comes after its day's total becomes a dead letter, so that it is not lost unseen.

use cauce_guest::prelude::*;

#[derive(Serialize, Deserialize)]
struct Payment {
    cents: i64,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Total {
    payments: u64,
    cents: i64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Statement {
    start: Timestamp,
    #[serde(flatten)]
    total: Total,
}

#[derive(Deserialize)]
#[serde(default)]
struct DailyTotals {
    period: Duration,
}

impl Default for DailyTotals {
    fn default() -> Self {
        Self { period: Duration::from_secs(24 * 60 * 60) }
    }
}

impl Function for DailyTotals {
    type Input = Payment;
    type State = Windows<Total>;
    type Output = Statement;

    fn on_record(&self, payment: Payment, days: &mut Windows<Total>, cx: &mut Context<Self>) -> Result<()> {
        let total = days.tumbling(self.period, cx).ok_or_else(|| Error::reject("its day has been added up already"))?;
        total.payments += 1;
        total.cents = total.cents.checked_add(payment.cents).ok_or_else(|| Error::reject("the total overflows"))?;
        Ok(())
    }

    fn on_timer(&self, days: &mut Windows<Total>, cx: &mut Context<Self>) -> Result<()> {
        for (day, total) in days.close(cx) {
            cx.emit_at(day.last(), Statement { start: day.start, total });
        }
        Ok(())
    }
}
export!(DailyTotals);

#[test]
fn a_day_is_added_up_once_it_is_over() -> Result<()> {
    let (period, start) = (DailyTotals::default().period, Timestamp::default());
    let mut totals = Harness::new(DailyTotals { period });
    for cents in [700, -200] {
        assert_eq!(totals.take_output("ann"), []);
        totals.send("ann", Payment { cents })?;
        totals.advance(period / 2)?;
    }
    assert_eq!(totals.take_output("ann"), [Statement { start, total: Total { payments: 2, cents: 500 } }]);
    assert!(totals.send_message(Message::new(Payment { cents: 1 }).with_key("ann").with_timestamp(start)).is_err());
    Ok(())
}
