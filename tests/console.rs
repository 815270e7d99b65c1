//! The web console in a real browser, and what it asks of the brokers.

use std::{collections::BTreeSet, process::Command};

use cauce_client::v1::{SearchRecordsRequest, search_records_request::From};
use serde_json::{Value, json};
use tokio::task::block_in_place;

use crate::{
    cluster::{BINARY, Cluster, guests, outside, repository},
    https::send,
};

#[test]
fn it_works_in_chromium() {
    let Some(chromium) = outside("CAUCE_TEST_CHROMIUM") else { return };
    let mut node = Command::new("node");
    node.arg("--test-reporter=spec").arg(repository().join("console/tests/console.test.js"));
    let ended =
        node.env("CAUCE", BINARY).env("CAUCE_GUESTS", guests()).env("CAUCE_CHROMIUM", chromium).output().unwrap();
    assert!(ended.status.success(), "{}", String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()));
}

#[test]
fn its_files_are_open_and_its_calls_take_a_token_the_right_and_its_own_origin() {
    let cluster = Cluster::with_brokers(1);
    let page = send(&mut cluster.curl(None, "GET /console/", &Value::Null));
    assert!(
        page.status == 200
            && page.headers["content-security-policy"].starts_with("default-src 'none'; script-src 'self';")
    );
    for path in ["/console/missing.js", "/console/..%2Feslint.config.js", "/console/..%2F..%2Fconsole-api%2Fsession"] {
        assert_eq!(send(&mut cluster.curl(None, &format!("GET {path}"), &Value::Null)).status, 404, "{path}");
    }

    let (reader, own) =
        (cluster.token("--scope read:topic:*"), format!("Origin: https://{}", cluster.of_broker(1, "http")));
    for (token, header, body, status) in [
        (None, &*own, json!({"name": "t"}), 401),
        (Some(&*reader), &own, json!({"name": "t"}), 403),
        (Some(cluster.file("token")), "Origin: https://elsewhere.example", json!({"name": "t"}), 403),
        (Some(cluster.file("token")), "Sec-Fetch-Site: same-site", json!({"name": "t"}), 403),
        (Some(cluster.file("token")), &own, json!({"name": 7}), 400),
        (Some(cluster.file("token")), &own, json!({"name": "t"}), 200),
    ] {
        let reply = send(cluster.curl(token, "POST /console-api/CreateTopic", &body).args(["--header", header]));
        assert!(reply.status == status && !reply.headers.contains_key("set-cookie"), "{header}: {reply:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_search_gives_each_record_once_from_wherever_it_begins() {
    let cluster = block_in_place(|| Cluster::with_brokers(1));
    cluster.create(&["t"]);
    cluster.write("n.avsc", r#"{"type": "record", "name": "N", "fields": [{"name": "n", "type": "long"}]}"#);
    cluster.run("schema register t n.avsc");
    // The last two partitions stay empty, and the first gets half.
    let record = |n: u64| json!({"partition": if n.is_multiple_of(2) { 0 } else { 1 + n % 3 }, "timestamp": n, "value": format!(r#"{{"n":{n}}}"#)});
    cluster.produce("t", (0..300).map(record));
    let client = cluster.client().await;
    let search = async |mut request: SearchRecordsRequest| {
        let mut times = BTreeSet::new();
        (request.topic, request.records_max) = ("t".into(), Some(7));
        for _ in 0..1000 {
            let page = client.search_records(request.clone()).await.unwrap();
            assert!(
                page.records.len() <= 7
                    && page.records.into_iter().all(|it| times.insert(it.record.unwrap().timestamp.unwrap()))
            );
            (request.from, request.latest) = (Some(From::Cursor(page.cursor)), None);
            if !page.has_more {
                break;
            }
        }
        (Vec::from_iter(times), request)
    };
    let all = SearchRecordsRequest::default;
    let (times, at_end) = search(all()).await;
    assert_eq!(times, Vec::from_iter(0..300));
    assert_eq!(
        search(SearchRecordsRequest { from: Some(From::Timestamp(291)), ..all() }).await.0,
        Vec::from_iter(291..300)
    );
    assert_eq!(search(SearchRecordsRequest { from: Some(From::Offset(148)), ..all() }).await.0, [296, 298]);
    assert_eq!(search(SearchRecordsRequest { latest: Some(4), ..all() }).await.0, [295, 297, 298, 299]);
    assert_eq!(search(SearchRecordsRequest { text: "N\":29".into(), partition: Some(1), ..all() }).await.0, [291, 297]);
    cluster.produce("t", [record(301)]);
    assert_eq!(search(at_end).await.0, [301]);
}
