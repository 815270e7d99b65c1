//! The demo's day of payments, and the alerts that they must cause.
//!
//! There is one ordinary payment a second, and each of 500 cards pays once in 500 s, which never trips the rule. Every 8,000 s a stolen
//! card pays four times in 15 s, and its fourth payment does.

use std::ops::Range;

use cauce_client::Record;

/// 2025-03-01, in milliseconds since 1970.
const MIDNIGHT: i64 = 1_740_787_200_000;
const BURST_PERIOD: i64 = 8000;
/// So that one burst spans second 30,000.
const BURST_START: i64 = 5992;

/// Those of these seconds of the day.
pub fn payments(seconds: Range<i64>) -> impl Iterator<Item = Record> {
    seconds.flat_map(|second| {
        let stolen = stolen_payment(second).map(|(card, cents, _)| payment(card, cents));
        [Some(ordinary(second)), stolen]
            .into_iter()
            .flatten()
            .map(move |record| record.with_timestamp(MIDNIGHT + 1000 * second))
    })
}

pub fn alerts(seconds: Range<i64>) -> impl Iterator<Item = Record> {
    seconds.filter_map(|second| {
        let (card, cents, _) = stolen_payment(second).filter(|&(.., number)| number == 3)?;
        let alert = Record::new(format!(r#"{{"payments":4,"cents":{}}}"#, 4 * cents));
        Some(alert.with_key(format!("card-{card}")).with_timestamp(MIDNIGHT + 1000 * second))
    })
}

/// The next of an endless stream, at 50 a second. Its cards are many, and now and then one is stolen or a till sends nonsense.
pub fn live(number: i64) -> Record {
    match number % 1500 {
        700 => Record::new(r#"{"card":"card-1007","cents":"12,50 EUR"}"#).with_key("card-1007"),
        _ if number % 250 < 4 => payment(900_000 + number / 250, 19_900),
        _ => payment(100_000 + number * 7 % 50_000, 150 + number * 7919 % 9000),
    }
}

fn ordinary(second: i64) -> Record {
    payment(1000 + second * 7 % 500, 150 + second * 7919 % 9000)
}

/// Its card, its cents, and its number in the burst.
fn stolen_payment(second: i64) -> Option<(i64, i64, i64)> {
    let (burst, since) = (second / BURST_PERIOD, second % BURST_PERIOD - BURST_START);
    ((0..=15).contains(&since) && since % 5 == 0).then_some((9001 + burst, 19_900 + 7500 * burst, since / 5))
}

fn payment(card: i64, cents: i64) -> Record {
    Record::new(format!(r#"{{"card":"card-{card}","cents":{cents}}}"#)).with_key(format!("card-{card}"))
}
