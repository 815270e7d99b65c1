//! Public data sets with known answers, under the folder that `CAUCE_TEST_DATA` names.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
};

use csv::StringRecord;
use flate2::read::GzDecoder;
use serde_json::{Value, value::RawValue};

use crate::{
    cluster::{Cluster, eventually, outside, succeeded},
    s3::S3,
    script::emitted,
};

/// The simulated payments of the Fraud Detection Handbook (Le Borgne, Siblini, Lebichot and Bontempi), with the
/// features that its authors published.
struct Handbook {
    header: StringRecord,
    rows: Vec<StringRecord>,
}

impl Handbook {
    fn open() -> Option<Self> {
        let mut days: Vec<_> = fs::read_dir(outside("CAUCE_TEST_DATA")?.join("handbook"))
            .unwrap()
            .map(|day| day.unwrap().path())
            .collect();
        days.sort();
        let (mut header, mut rows) = (StringRecord::new(), Vec::new());
        for day in days {
            let mut reader = csv::Reader::from_reader(GzDecoder::new(File::open(day).unwrap()));
            header = reader.headers().unwrap().clone();
            rows.extend(reader.records().map(Result::unwrap));
        }
        Some(Self { header, rows })
    }

    fn column(&self, name: &str) -> usize {
        self.header.iter().position(|title| title == name).unwrap()
    }

    /// Without the answers.
    fn to_csv(&self, rows: &[StringRecord]) -> String {
        let inputs = ["TRANSACTION_ID", "TX_DATETIME", "CUSTOMER_ID", "TERMINAL_ID", "TX_AMOUNT", "TX_FRAUD"]
            .map(|name| self.column(name));
        [&self.header].into_iter().chain(rows).map(|row| inputs.map(|column| &row[column]).join(",") + "\n").collect()
    }

    fn check_customers(&self, cluster: &Cluster) {
        // Two payments by one customer in one second were published in an arbitrary order.
        let (mut seen, [customer, time]) =
            (HashSet::new(), ["CUSTOMER_ID", "TX_DATETIME"].map(|name| self.column(name)));
        let tied: HashSet<_> =
            self.rows.iter().map(|row| (&row[customer], &row[time])).filter(|&moment| !seen.insert(moment)).collect();
        assert!(tied.len() < self.rows.len() / 1000);
        self.check(cluster, "CUSTOMER_ID_", |row| !tied.contains(&(&row[customer], &row[time])));
    }

    /// Each payment has one output, and those that are `compared` have the published columns that begin with `prefix`.
    fn check(&self, cluster: &Cluster, prefix: &str, is_compared: impl Fn(&StringRecord) -> bool) {
        let (outputs, id) = (emitted(cluster, "features"), self.column("TRANSACTION_ID"));
        let by_id: HashMap<_, _> =
            outputs.iter().map(|output| (output["TRANSACTION_ID"].to_string(), output)).collect();
        assert_eq!([cluster.stored("payments") as usize, outputs.len(), by_id.len()], [self.rows.len(); 3]);
        let features: Vec<_> = self.header.iter().enumerate().filter(|(_, name)| name.starts_with(prefix)).collect();
        assert_eq!(features.len(), 6);
        for row in self.rows.iter().filter(|row| is_compared(row)) {
            for &(column, name) in &features {
                let (computed, published) =
                    (by_id[&row[id]][name].as_f64().unwrap(), row[column].parse::<f64>().unwrap());
                assert!(
                    (computed - published).abs() <= 1e-6,
                    "payment {} {name}: {computed}, published {published}",
                    &row[id]
                );
            }
        }
    }
}

const PRODUCE: &str = "produce payments --file payments.csv --key CUSTOMER_ID --time TX_DATETIME";

#[test]
fn the_handbook_payments_give_the_published_features_though_brokers_are_killed() {
    let Some(handbook @ Handbook { rows, .. }) = &Handbook::open() else { return };
    let mut cluster = Cluster::start();
    cluster.create(&["payments", "features"]);
    cluster.deploy("customers", "customer-features", "--input payments --output features");
    for (victim, share) in (1..).zip(rows.chunks(rows.len().div_ceil(3))) {
        cluster.write("payments.csv", handbook.to_csv(share));
        let before = cluster.stored("payments");
        let producer = cluster.spawn(PRODUCE);
        eventually("payments flow", || cluster.stored("payments") > before);
        cluster.kill(&[victim]);
        succeeded(producer.wait_with_output().unwrap());
        cluster.up();
    }
    cluster.kill(&[1, 2, 3]);
    cluster.up();
    cluster.wait("customers");
    handbook.check_customers(&cluster);
}

#[test]
fn the_payments_give_the_published_features_from_the_archive_alone_live_and_in_a_backtest() {
    let (Some(handbook), Some(s3)) = (Handbook::open(), S3::start()) else { return };
    let mut cluster = Cluster::start();
    cluster.reconfigure(|config| config.archive = s3.location("plain"));
    cluster.run("topic create payments --partitions 6 --archive --retention 1s");
    cluster.create(&["features"]);
    cluster.write("payments.csv", handbook.to_csv(&handbook.rows));
    cluster.run(PRODUCE);
    cluster.await_departure("payments", "TX_AMOUNT");
    cluster.deploy("customers", "customer-features", "--input payments --output features");
    cluster.wait("customers");
    handbook.check_customers(&cluster);

    cluster.run("function backtest customer-features.wasm --input payments --from earliest --out backtest.jsonl");
    assert!(
        cluster.outputs_in("backtest.jsonl") == cluster.outputs_of("features"),
        "the backtest differs from the live run"
    );
}

#[test]
fn a_cluster_restored_from_a_backup_taken_in_mid_run_and_fed_the_rest_gives_the_published_features() {
    let Some(handbook @ Handbook { rows, .. }) = &Handbook::open() else { return };
    let (cluster, produce) = (Cluster::start(), format!("{PRODUCE} --id TRANSACTION_ID"));
    cluster.create(&["payments", "features"]);
    cluster.deploy("customers", "customer-features", "--input payments --output features");
    cluster.write("payments.csv", handbook.to_csv(&rows[..rows.len() / 4 * 3]));
    let producer = cluster.spawn(&produce);
    eventually("features flow", || cluster.stored("features") > 0);
    cluster.run("backup create backup");
    succeeded(producer.wait_with_output().unwrap());
    cluster.run("dev down --dir dev");

    // The ids keep out the payments that the backup has.
    let restored = Cluster::restored(&cluster.dir.path().join("backup").display().to_string(), 3, &[]);
    restored.write("payments.csv", handbook.to_csv(rows));
    assert!(restored.json(&produce)["duplicates"].as_u64() > Some(0));
    restored.wait("customers");
    handbook.check_customers(&restored);
}

#[test]
fn a_re_keyed_backfill_gives_the_published_features_though_brokers_are_killed_and_the_function_is_upgraded() {
    let Some(handbook) = Handbook::open() else { return };
    let mut cluster = Cluster::start();
    cluster.create(&["payments", "by-terminal", "features"]);
    cluster.write("payments.csv", handbook.to_csv(&handbook.rows));
    cluster.run(PRODUCE);
    cluster.deploy(
        "terminals",
        "terminal-features",
        "--input by-terminal --output features --order event-time --idle 1s",
    );
    cluster.deploy("rekey", "rekey", "--input payments --output by-terminal --set field=TERMINAL_ID --idle 1s");
    eventually("payments flow", || cluster.stored("by-terminal") > 0);
    cluster.kill(&[1]);
    cluster.up();
    eventually("features flow", || cluster.stored("features") > 0);
    cluster.kill(&[2]);

    // The same code with an empty custom section, and so another module.
    let module = fs::read(cluster.dir.path().join("terminal-features.wasm")).unwrap();
    cluster.write("upgrade.wasm", [&module[..], b"\0\x03\x02v2"].concat());
    cluster.run("function deploy terminals upgrade.wasm");
    println!("upgraded with {} features stored", cluster.stored("features"));
    cluster.kill(&[1, 3]);
    cluster.up();
    cluster.wait("rekey");
    cluster.wait("terminals");
    handbook.check(&cluster, "TERMINAL_ID_", |_| true);
    assert_eq!([&cluster.group("terminals")["late"], &cluster.group("terminals")["released_early"]], [0, 0]);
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
