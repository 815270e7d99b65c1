//! Public data sets with known answers, under the folder that `CAUCE_TEST_DATA` names.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
};

use csv::StringRecord;
use flate2::read::GzDecoder;
use serde_json::{Value, value::RawValue};

use crate::cluster::{Cluster, eventually, outside, succeeded};

/// The simulated payments of the Fraud Detection Handbook (Le Borgne, Siblini, Lebichot and Bontempi), with the
/// features that its authors published.
#[test]
fn the_handbook_payments_give_the_published_features_though_brokers_are_killed() {
    let Some(data) = outside("CAUCE_TEST_DATA") else { return };
    let mut days: Vec<_> = fs::read_dir(data.join("handbook")).unwrap().map(|day| day.unwrap().path()).collect();
    days.sort();
    let (mut header, mut rows) = (StringRecord::new(), Vec::new());
    for day in days {
        let mut reader = csv::Reader::from_reader(GzDecoder::new(File::open(day).unwrap()));
        header = reader.headers().unwrap().clone();
        rows.extend(reader.records().map(Result::unwrap));
    }
    let column = |name| header.iter().position(|title| title == name).unwrap();
    let inputs @ [id, time, customer, _] = ["TRANSACTION_ID", "TX_DATETIME", "CUSTOMER_ID", "TX_AMOUNT"].map(column);

    let mut cluster = Cluster::start();
    cluster.create(&["payments", "features"]);
    cluster.deploy("customers", "customer-features", "--input payments --output features");
    for (victim, share) in (1..).zip(rows.chunks(rows.len().div_ceil(3))) {
        let lines = [&header].into_iter().chain(share).map(|row| inputs.map(|column| &row[column]).join(",") + "\n");
        cluster.write("payments.csv", lines.collect::<String>());
        let before = cluster.stored("payments");
        let producer = cluster.spawn("produce payments --file payments.csv --key CUSTOMER_ID --time TX_DATETIME");
        eventually("payments flow", || cluster.stored("payments") > before);
        cluster.kill(&[victim]);
        succeeded(producer.wait_with_output().unwrap());
        cluster.up();
    }
    cluster.kill(&[1, 2, 3]);
    cluster.up();
    cluster.wait("customers");

    let outputs: Vec<Value> =
        cluster.values("features").iter().map(|value| serde_json::from_str(value).unwrap()).collect();
    let by_id: HashMap<_, _> = outputs.iter().map(|output| (output["TRANSACTION_ID"].to_string(), output)).collect();
    assert_eq!([cluster.stored("payments") as usize, outputs.len(), by_id.len()], [rows.len(); 3]);
    // Two payments by one customer in one second were published in an arbitrary order.
    let mut seen = HashSet::new();
    let tied: HashSet<_> =
        rows.iter().map(|row| (&row[customer], &row[time])).filter(|&moment| !seen.insert(moment)).collect();
    let features: Vec<_> = header.iter().enumerate().filter(|(_, name)| name.starts_with("CUSTOMER_ID_")).collect();
    assert!(features.len() == 6 && tied.len() < rows.len() / 1000);
    for row in rows.iter().filter(|row| !tied.contains(&(&row[customer], &row[time]))) {
        for &(column, name) in &features {
            let (computed, published) = (by_id[&row[id]][name].as_f64().unwrap(), row[column].parse::<f64>().unwrap());
            assert!(
                (computed - published).abs() <= 1e-6,
                "payment {} {name}: {computed}, published {published}",
                &row[id]
            );
        }
    }
}

/// Anonymised movements of a Czech bank (Berka, PKDD'99 Discovery Challenge).
#[test]
fn a_banks_export_loads_to_the_cent() {
    let Some(data) = outside("CAUCE_TEST_DATA") else { return };
    let cluster = Cluster::start();
    cluster.create(&["movements"]);
    cluster.write("movements.csv", fs::read(data.join("berka/trans_test.csv")).unwrap());
    cluster.run("produce movements --file movements.csv --key account_id");
    let records = cluster.consume("movements");
    let cents = |record: &Value| {
        let fields: HashMap<&str, &RawValue> = serde_json::from_str(record["value"].as_str().unwrap()).unwrap();
        let (whole, fraction) =
            fields["amount"].get().split_once('.').filter(|(_, fraction)| fraction.len() == 2).unwrap();
        format!("{whole}{fraction}").parse::<i64>().unwrap() * if fields["type"].get() == "\"credit\"" { 1 } else { -1 }
    };
    assert_eq!((records.len(), records.iter().map(cents).sum::<i64>()), (30_200, 1_501_284_620));
    assert_eq!(records.iter().map(|record| (&record["key"], &record["partition"])).collect::<HashSet<_>>().len(), 354);
}
