//! Alerts when a card makes too many payments within a window. The record's key is the card.

use cauce_guest::prelude::*;

#[derive(Serialize, Deserialize)]
pub struct Payment {
    #[serde(default)]
    cents: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    payments: usize,
    cents: u64,
}

#[derive(Deserialize)]
#[serde(default)]
pub struct Velocity {
    payments_max: usize,
    window: Duration,
}

impl Default for Velocity {
    fn default() -> Self {
        Self { payments_max: 3, window: Duration::from_secs(60) }
    }
}

impl Function for Velocity {
    type Input = Payment;
    type State = Sliding<u64>;
    type Output = Alert;

    fn on_record(&self, payment: Payment, recent: &mut Sliding<u64>, cx: &mut Context<Self>) -> Result<()> {
        let (start, now) = (cx.now() - self.window, cx.now());
        recent.forget_until(start);
        recent.push(now, payment.cents);
        let latest = recent.latest().unwrap_or(now);
        let burst = recent.between(start, latest);
        if burst.count() > self.payments_max {
            cx.emit(Alert { payments: burst.count(), cents: burst.sum(|&cents| cents) });
        }
        cx.expire_at(latest + self.window); // A quiet card is forgotten.
        Ok(())
    }
}
export!(Velocity);

#[test]
fn a_burst_alerts_and_a_quiet_card_is_forgotten() -> Result<()> {
    let window = Duration::from_secs(60);
    let mut rule = Harness::new(Velocity { payments_max: 2, window });
    for card in ["ann", "bob", "ann", "ann"] {
        rule.send(card, Payment { cents: 500 })?;
    }
    assert_eq!(rule.take_output("ann"), [Alert { payments: 3, cents: 1500 }]);
    assert_eq!(rule.take_output("bob"), []);

    rule.advance(window)?;
    assert_eq!(rule.state("ann"), None);
    rule.send("ann", Payment { cents: 500 })?;
    assert_eq!(rule.take_output("ann"), []);
    Ok(())
}
