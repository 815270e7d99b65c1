//! The terminal features of the Fraud Detection Handbook: for each payment, how many its terminal took in the 1, 7 and 30
//! days that ended a week before, and the share of those that were fraud. The week is the time that a fraud takes to be known.
//!
//! The record's key is the terminal. Deploy it with `--order event-time` if the payments were re-keyed on their way.

use cauce_guest::prelude::*;
use serde_json::Value;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
struct Payment {
    transaction_id: Value,
    tx_fraud: u8,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
struct Features {
    transaction_id: Value,
    terminal_id_nb_tx_1day_window: usize,
    terminal_id_risk_1day_window: f64,
    terminal_id_nb_tx_7day_window: usize,
    terminal_id_risk_7day_window: f64,
    terminal_id_nb_tx_30day_window: usize,
    terminal_id_risk_30day_window: f64,
}

#[derive(Deserialize)]
struct TerminalFeatures;

impl Function for TerminalFeatures {
    type Input = Payment;
    /// Whether each payment was fraud.
    type State = Sliding<bool>;
    type Output = Features;

    fn on_record(&self, payment: Payment, history: &mut Sliding<bool>, cx: &mut Context<Self>) -> Result<()> {
        let known = cx.now() - 7 * DAY;
        history.forget_until(known - 30 * DAY);
        history.push(cx.now(), payment.tx_fraud == 1);
        let [day, week, month] = [1, 7, 30].map(|days| {
            let payments = history.between(known - days * DAY, known);
            let frauds = payments.sum(|&is_fraud| f64::from(u8::from(is_fraud)));
            Summary { count: payments.count(), risk: frauds / payments.count().max(1) as f64 }
        });
        cx.emit(Features {
            transaction_id: payment.transaction_id,
            terminal_id_nb_tx_1day_window: day.count,
            terminal_id_risk_1day_window: day.risk,
            terminal_id_nb_tx_7day_window: week.count,
            terminal_id_risk_7day_window: week.risk,
            terminal_id_nb_tx_30day_window: month.count,
            terminal_id_risk_30day_window: month.risk,
        });
        Ok(())
    }
}
export!(TerminalFeatures);

struct Summary {
    count: usize,
    risk: f64,
}

#[test]
fn a_fraud_counts_once_it_is_a_week_old() -> Result<()> {
    let mut features = Harness::new(TerminalFeatures);
    for (tx_fraud, wait) in [(1, 6 * DAY), (0, DAY), (0, DAY)] {
        features.send("3156", Payment { transaction_id: 0.into(), tx_fraud })?;
        features.advance(wait)?;
    }
    let risks = features.take_output("3156").into_iter().map(|features| features.terminal_id_risk_1day_window);
    assert_eq!(Vec::from_iter(risks), [0.0, 0.0, 1.0]);
    Ok(())
}
