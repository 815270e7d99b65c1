//! Alerts when a card makes too many payments within a window. The record's key is the card.

use cauce_guest::prelude::*;

#[derive(Serialize, Deserialize)]
struct Payment {
    #[serde(default)]
    cents: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Alert {
    payments: usize,
    cents: u64,
}

#[derive(Deserialize)]
#[serde(default)]
struct Velocity {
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
    type State = Vec<(Timestamp, u64)>;
    type Output = Alert;

    fn on_record(&self, payment: Payment, recent: &mut Self::State, cx: &mut Context<Self>) -> Result<()> {
        recent.retain(|&(at, _)| cx.now() < at + self.window);
        recent.push((cx.now(), payment.cents));
        if recent.len() > self.payments_max {
            cx.emit(Alert { payments: recent.len(), cents: recent.iter().map(|&(_, cents)| cents).sum() });
        }
        Ok(())
    }
}
export!(Velocity);

#[test]
fn a_burst_alerts_until_it_leaves_the_window() -> Result<()> {
    let window = Duration::from_secs(60);
    let mut rule = Harness::new(Velocity { payments_max: 2, window });
    for card in ["ann", "bob", "ann", "ann"] {
        rule.send(card, Payment { cents: 500 })?;
    }
    assert_eq!(rule.take_output("ann"), [Alert { payments: 3, cents: 1500 }]);
    assert_eq!(rule.take_output("bob"), []);

    rule.advance(window)?;
    rule.send("ann", Payment { cents: 500 })?;
    assert_eq!(rule.take_output("ann"), []);
    Ok(())
}
