//! Joins each chargeback with the payment that it disputes. Both are keyed by card.
//!
//! Deploy it with `--input payments=TOPIC --input chargebacks=TOPIC --output TOPIC --output unmatched=TOPIC`, and with
//! `--order event-time`, so that a chargeback never overtakes its payment.

use cauce_guest::prelude::*;

/// By id. A card may have thousands, so they are not one value.
const PAYMENTS: Map<String, Paid> = Map::new("payments");

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Event {
    Payments(Payment),
    Chargebacks(Chargeback),
}

#[derive(Serialize, Deserialize)]
struct Payment {
    id: String,
    cents: u64,
}

#[derive(Serialize, Deserialize)]
struct Chargeback {
    payment: String,
    reason: String,
}

#[derive(Serialize, Deserialize)]
struct Paid {
    at: Timestamp,
    cents: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Dispute {
    payment: String,
    paid_at: Timestamp,
    cents: u64,
    reason: String,
}

#[derive(Deserialize)]
#[serde(default)]
struct Chargebacks {
    /// How long a payment can be disputed.
    within: Duration,
}

impl Default for Chargebacks {
    fn default() -> Self {
        Self { within: Duration::from_secs(120 * 24 * 60 * 60) }
    }
}

impl Function for Chargebacks {
    type Input = ByInput<Event>;
    type State = ();
    type Output = Dispute;

    const INPUTS: &[&str] = &["payments", "chargebacks"];
    const OUTPUTS: &[&str] = &["unmatched"];

    fn on_record(&self, ByInput(event): ByInput<Event>, _: &mut (), cx: &mut Context<Self>) -> Result<()> {
        match event {
            Event::Payments(Payment { id, cents }) => {
                PAYMENTS.insert(cx, &id, &Paid { at: cx.now(), cents })?;
                cx.set_named_timer(&id, cx.now() + self.within);
            }
            Event::Chargebacks(chargeback) => match (PAYMENTS.get(cx, &chargeback.payment)?, chargeback) {
                (Some(Paid { at, cents }), Chargeback { payment, reason }) => {
                    cx.emit(Dispute { payment, paid_at: at, cents, reason });
                }
                (None, chargeback) => cx.emit_to("unmatched", chargeback),
            },
        }
        Ok(())
    }

    fn on_timer(&self, _: &mut (), cx: &mut Context<Self>) -> Result<()> {
        let id = cx.timer().unwrap_or_default().to_owned();
        PAYMENTS.remove(cx, &id);
        Ok(())
    }
}
export!(Chargebacks);

#[test]
fn a_chargeback_finds_its_payment_until_that_is_too_old() -> Result<()> {
    let within = Duration::from_secs(60);
    let mut join = Harness::new(Chargebacks { within });
    join.send_from("payments", Message::new(Payment { id: "p1".into(), cents: 900 }).with_key("ann"))?;
    for _ in 0..2 {
        let chargeback = Chargeback { payment: "p1".into(), reason: "fraud".into() };
        join.send_from("chargebacks", Message::new(chargeback).with_key("ann"))?;
        join.advance(within)?;
    }
    let dispute = Dispute { payment: "p1".into(), paid_at: Timestamp::default(), cents: 900, reason: "fraud".into() };
    assert_eq!((join.take_output("ann"), join.take_messages_of("unmatched").len()), (vec![dispute], 1));
    Ok(())
}
