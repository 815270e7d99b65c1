//! The customer features of the Fraud Detection Handbook: for each payment, how many the customer made in the last 1, 7
//! and 30 days, this one included, and their mean amount. The record's key is the customer.

use cauce_guest::prelude::*;
use serde_json::Value;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
struct Payment {
    transaction_id: Value,
    tx_amount: f64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
struct Features {
    transaction_id: Value,
    customer_id_nb_tx_1day_window: usize,
    customer_id_avg_amount_1day_window: f64,
    customer_id_nb_tx_7day_window: usize,
    customer_id_avg_amount_7day_window: f64,
    customer_id_nb_tx_30day_window: usize,
    customer_id_avg_amount_30day_window: f64,
}

#[derive(Deserialize)]
struct CustomerFeatures;

impl Function for CustomerFeatures {
    type Input = Payment;
    type State = Sliding<f64>;
    type Output = Features;

    fn on_record(&self, payment: Payment, history: &mut Self::State, cx: &mut Context<Self>) -> Result<()> {
        let now = cx.now();
        history.forget_until(now - 30 * DAY);
        history.push(now, payment.tx_amount);
        let [day, week, month] = [1, 7, 30].map(|days| {
            let payments = history.between(now - days * DAY, now);
            Summary { count: payments.count(), mean: payments.sum(|&amount| amount) / payments.count() as f64 }
        });
        cx.emit(Features {
            transaction_id: payment.transaction_id,
            customer_id_nb_tx_1day_window: day.count,
            customer_id_avg_amount_1day_window: day.mean,
            customer_id_nb_tx_7day_window: week.count,
            customer_id_avg_amount_7day_window: week.mean,
            customer_id_nb_tx_30day_window: month.count,
            customer_id_avg_amount_30day_window: month.mean,
        });
        Ok(())
    }
}
export!(CustomerFeatures);

struct Summary {
    count: usize,
    mean: f64,
}

#[test]
fn a_payment_exactly_a_day_old_has_left_the_days_window() -> Result<()> {
    let mut features = Harness::new(CustomerFeatures);
    features.send("596", Payment { transaction_id: 0.into(), tx_amount: 10.0 })?;
    features.advance(DAY)?;
    features.send("596", Payment { transaction_id: 1.into(), tx_amount: 30.0 })?;
    let last = features.take_output("596").remove(1);
    assert_eq!((last.customer_id_nb_tx_1day_window, last.customer_id_avg_amount_1day_window), (1, 30.0));
    assert_eq!((last.customer_id_nb_tx_7day_window, last.customer_id_avg_amount_7day_window), (2, 20.0));
    Ok(())
}
