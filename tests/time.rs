//! Watermarks, idleness, timers and the order of event time.

use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, eventually},
    script::{emitted, scripted, steps},
};

fn payment(partition: u32, timestamp: i64, cents: i64) -> Value {
    json!({"partition": partition, "timestamp": timestamp, "value": json!({"account": "ann", "cents": cents}).to_string()})
}

/// Payments are re-keyed by account, and added up for each second.
fn pipeline(rekey_options: &str) -> Cluster {
    let cluster = Cluster::start();
    cluster.create(&["payments", "by-account", "totals"]);
    cluster.deploy("totals", "daily-totals", "--input by-account --output totals --set period=1s --idle 200ms");
    cluster.deploy(
        "rekey",
        "rekey",
        &format!("--input payments --output by-account --set field=account --lateness 0s {rekey_options}"),
    );
    cluster
}

fn totals(cluster: &Cluster) -> Vec<(i64, i64)> {
    emitted(cluster, "totals")
        .iter()
        .map(|total| (total["start"].as_i64().unwrap(), total["cents"].as_i64().unwrap()))
        .collect()
}

#[test]
fn a_window_closes_though_most_partitions_are_empty_and_no_more_records_come() {
    let cluster = pipeline("--idle 500ms");
    cluster.produce("payments", [payment(2, 1100, 5), payment(2, 1200, 7)]);
    eventually("the window closes", || !totals(&cluster).is_empty());
    assert_eq!(totals(&cluster), [(1000, 12)]);
}

#[test]
fn the_slowest_writer_holds_the_watermark_until_it_moves_on_or_is_deleted() {
    let cluster = pipeline("--idle 0s");
    let watermarks = || {
        Vec::from_iter(
            cluster.group("totals")["tasks"].as_array().unwrap().iter().map(|task| task["watermark"].clone()),
        )
    };
    cluster
        .produce("payments", (0..6).map(|partition| payment(partition, if partition == 0 { 1500 } else { 3500 }, 1)));
    eventually("every task hears of the slowest", || watermarks() == vec![json!(1499); 6]);

    cluster.produce("payments", [payment(0, 1600, 10), payment(0, 2500, 100)]);
    eventually("the first window closes", || !totals(&cluster).is_empty());
    eventually("every task hears of that", || watermarks() == vec![json!(2499); 6]);
    assert_eq!((totals(&cluster), &cluster.group("totals")["late"]), (vec![(1000, 11)], &json!(0)));

    cluster.run("function delete rekey --force");
    eventually("the others close", || totals(&cluster).len() == 3);
    assert_eq!(totals(&cluster), [(1000, 11), (2000, 100), (3000, 5)]);
}

#[test]
fn a_paused_function_is_never_idle() {
    let cluster = pipeline("--idle 200ms");
    let are_idle =
        |name, idle| cluster.group(name)["tasks"].as_array().unwrap().iter().all(|task| task["idle"] == idle);
    eventually("both are idle", || are_idle("rekey", true) && are_idle("totals", true));
    cluster.run("function pause rekey");
    eventually("its reader waits for it", || are_idle("totals", false));
    cluster.run("function resume rekey");
    eventually("its reader goes on", || are_idle("totals", true));
}

#[test]
fn records_are_sorted_across_a_crash_and_late_ones_are_flagged_and_counted() {
    let mut cluster = scripted("--order event-time --lateness 10ms --idle 0s");
    let send = |cluster: &Cluster, times: &[i64]| {
        cluster.produce("in", times.iter().map(|&time| steps("k", time, json!([["context"]]))))
    };
    let seen = |cluster: &Cluster| {
        Value::from_iter(emitted(cluster, "out").iter().map(|context| json!([context["now"], context["late"]])))
    };
    send(&cluster, &[105, 100, 103, 114]);
    eventually("the watermark passes two", || cluster.stored("out") == 2);
    cluster.fails("group wait f --timeout 300ms", &["waiting for the watermark"]);
    assert_eq!(cluster.group("f")["lag"], 2);

    cluster.kill(&[1, 2, 3]);
    cluster.up();
    send(&cluster, &[104, 50, 200]);
    cluster.run("function deploy f --idle 100ms");
    cluster.wait("f");
    assert_eq!(
        seen(&cluster),
        json!([[100, false], [103, false], [50, true], [104, false], [105, false], [114, false], [200, false]])
    );
    assert_eq!((&cluster.group("f")["late"], &cluster.group("f")["lag"]), (&json!(1), &json!(0)));
}

#[test]
fn a_timestamp_far_ahead_makes_later_records_late_and_does_not_hold_them() {
    let cluster = scripted("--order event-time --idle 0s");
    cluster.produce("in", [1_000_000, 1, 2].map(|time| steps("k", time, json!([["context"]]))));
    eventually("they are handled", || cluster.stored("out") == 2);
    assert_eq!(cluster.group("f")["late"], 2);
}

#[test]
fn a_timer_that_falls_due_while_its_key_waits_can_still_be_moved() {
    let cluster = scripted("--lateness 5ms --idle 0s --hold key --backoff 1h");
    let first =
        [steps("k", 1, json!([["add", 7], ["expire", 98]])), steps("k", 100, json!([["retry", 1], ["expire", 900]]))];
    cluster
        .produce("in", first.into_iter().chain([steps("other", 200, json!([])), steps("k", 201, json!([["total"]]))]));
    eventually("the timer waits behind the retry", || cluster.group("f")["tasks"][0]["watermark"] == 100);
    cluster.run("function deploy f");
    cluster.wait("f");
    assert_eq!(emitted(&cluster, "out"), [7]);
}

#[test]
fn a_full_sorter_releases_its_earliest_records_and_counts_them() {
    let cluster = scripted("--order event-time --lateness 1h --idle 0s --max-sorted 4KiB");
    cluster.produce("in", (0..1000).map(|time| steps("k", time, json!([["context"]]))));
    eventually("it makes room", || cluster.group("f")["lag"].as_u64() < Some(60));
    let group = cluster.group("f");
    assert_eq!(group["released_early"].as_u64().unwrap() + group["lag"].as_u64().unwrap(), 1000);

    cluster.run("function deploy f --order arrival");
    cluster.wait("f");
    assert!(emitted(&cluster, "out").iter().map(|context| context["now"].as_i64().unwrap()).eq(0..1000));
}

#[test]
fn timers_on_both_clocks_survive_a_crash_and_fire_once() {
    let mut cluster = scripted("--lateness 0s --idle 0s");
    let set =
        json!([["timer", "due", 500], ["timer", "cancelled", 400], ["cancel", "cancelled"], ["wall", "alarm", 1500]]);
    cluster.produce("in", [steps("k", 100, set)]);
    cluster.wait("f");
    cluster.kill(&[1, 2, 3]);
    cluster.up();
    eventually("the alarm rings", || cluster.stored("out") == 1);
    cluster.produce("in", [steps("other", 500, json!([]))]);
    cluster.wait("f");
    cluster.kill(&[1, 2, 3]);
    cluster.up();
    cluster.wait("f");
    assert_eq!(emitted(&cluster, "out"), [json!({"timer": "alarm"}), json!({"timer": "due"})]);
    assert_eq!(cluster.group("f")["tasks"][0]["timers"], 0);
}

#[test]
fn a_timer_that_fails_is_one_dead_letter_and_a_replay_fires_it_once() {
    let cluster = scripted("--lateness 0s --idle 0s --max-attempts 2 --backoff 1ms");
    let name = r#"[["add",1],["retry",2],["total"]]"#;
    cluster.produce("in", [steps("k", 1, json!([["timer", name, 5]])), steps("k", 9, json!([["total"]]))]);
    cluster.wait("f");
    assert_eq!(emitted(&cluster, "out"), [0]);
    assert_eq!(
        cluster.letters("f", &["/topic", "/timer/name", "/record/key", "/attempts"]),
        json!([["__timers", name, "k", 2]])
    );
    assert_eq!(cluster.run("dlq export f"), "");

    cluster.run("function deploy f --max-attempts 3");
    for _ in 0..2 {
        cluster.run("dlq replay f --all");
        cluster.wait("f");
    }
    assert_eq!(emitted(&cluster, "out"), [json!(0), json!({"timer": name}), json!(1)]);
    assert_eq!(cluster.group("f")["dead_letters"], 0);
}

#[test]
fn the_watermark_never_passes_a_record_that_is_being_retried() {
    let cluster = scripted("--lateness 0s --idle 0s --hold key --backoff 1h");
    cluster.produce(
        "in",
        [steps("a", 10, json!([["retry", 1], ["timer", "t", 20]])), steps("b", 100, json!([["context"]]))],
    );
    eventually("the other key goes on", || cluster.stored("out") == 1);
    assert_eq!(
        (&emitted(&cluster, "out")[0]["watermark"], &cluster.group("f")["tasks"][0]["watermark"]),
        (&json!(10), &json!(10))
    );
    cluster.run("function deploy f");
    cluster.wait("f");
    assert_eq!(
        (&emitted(&cluster, "out")[1], &cluster.group("f")["tasks"][0]["watermark"]),
        (&json!({"timer": "t"}), &json!(100))
    );
}

#[test]
fn a_rewind_begins_event_time_afresh_and_drops_what_was_being_sorted() {
    let cluster = scripted("--order event-time --lateness 0s --idle 0s");
    cluster.produce(
        "in",
        [10, 20, 30].map(|time| steps("k", time, json!([["add", 1], ["total"], ["timer", "far", 9000]]))),
    );
    eventually("two are released", || cluster.stored("out") == 2);
    cluster.run("group reset f --to earliest --clear-state");
    cluster.produce("in", [steps("k", 40, json!([]))]);
    eventually("three more are", || cluster.stored("out") == 5);
    assert_eq!(emitted(&cluster, "out"), [1, 2, 1, 2, 3]);
    let group = cluster.group("f");
    assert_eq!([&group["late"], &group["lag"], &group["tasks"][0]["timers"]], [0, 1, 1]);
}
