//! Configuration from a file.

use std::fs;

use serde_json::{Value, json};

use crate::cluster::{Cluster, guests, repository};

/// The example's manifest, as `bank.toml` in the cluster's folder.
fn bank(cluster: &Cluster) -> String {
    let read = |name| fs::read_to_string(repository().join("examples/bank").join(name)).unwrap();
    ["account-event.json", "events.csv"].into_iter().for_each(|name| cluster.write(name, read(name)));
    let manifest = read("bank.toml").replace("../../target/guests", guests().to_str().unwrap());
    cluster.write("bank.toml", &manifest);
    manifest
}

fn steps(cluster: &Cluster, options: &str) -> Vec<String> {
    let steps = cluster.lines(format!("apply -f bank.toml {options}").trim_end());
    steps.iter().map(|step| ["action", "kind", "name"].map(|field| step[field].as_str().unwrap()).join(" ")).collect()
}

fn audit_head(cluster: &Cluster) -> Value {
    cluster.json("audit verify")["head"].clone()
}

#[test]
fn the_banks_file_sets_it_all_up_and_changes_nothing_the_second_time() {
    let cluster = Cluster::start();
    let (manifest, before) = (bank(&cluster), audit_head(&cluster));
    let planned = steps(&cluster, "--dry-run");
    assert_eq!((planned.len(), audit_head(&cluster)), (12, before));
    assert_eq!(steps(&cluster, ""), planned);

    let applied = audit_head(&cluster);
    let utf16 = format!("\u{feff}{}", manifest.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect::<Vec<_>>();
    for saved in [manifest.into_bytes(), utf16] {
        cluster.write("bank.toml", saved);
        assert_eq!(steps(&cluster, "--prune"), [""; 0]);
    }
    assert_eq!(audit_head(&cluster), applied);

    cluster.run("user access core-banking --out core");
    cluster.run("produce account-events --file events.csv --key account --time time --context core/context.toml");
    ["fraud-scoring", "analytics-balances"].iter().for_each(|function| cluster.wait(function));
    assert_eq!(cluster.values("fraud-alerts"), [r#"{"payments":4,"cents":30950}"#]);
    assert!(cluster.values("balances").contains(&r#"{"cents":2500}"#.to_owned()));
}

#[test]
fn changes_are_shown_and_made_and_nothing_is_lost_without_a_flag() {
    let cluster = Cluster::with_brokers(1);
    let mut manifest = bank(&cluster);
    steps(&cluster, "");
    cluster.run("topic create stray");
    cluster.run("function deploy analytics-totals --set period=1h");
    let mut edit = |old: &str, new: &str| {
        assert!(manifest.contains(old));
        manifest = manifest.replace(old, new);
        cluster.write("bank.toml", &manifest);
    };

    edit("window = \"1m\" }", "window = \"5m\" }\nmax_attempts = 9");
    edit("\"90d\"", "\"120d\"");
    edit(", \"read:topic:balances\"", "");
    edit("[users.prometheus]\npermissions = [\"read:cluster\"]", "");
    let diff = "~ topic fraud-alerts\n    ~ retention: 90d -> 120d\n\
        ~ function fraud-scoring\n    ~ set.window: 1m -> 5m\n    ~ max-attempts: 5 -> 9\n";
    assert_eq!(cluster.run("apply -f bank.toml"), diff);
    assert_eq!(
        cluster.json("function describe fraud-scoring")["settings"],
        json!({"payments_max": "3", "window": "5m"})
    );

    let prunings =
        ["change function analytics-totals", "delete user prometheus", "change user analytics", "delete topic stray"];
    cluster.fails("apply -f bank.toml --prune", &["nothing was changed", "topic stray", "--force"]);
    assert_eq!(steps(&cluster, "--prune --force"), prunings);

    cluster.run("function shadow fraud-scoring --set payments_max=1");
    edit("max_attempts = 9", "max_attempts = 8");
    cluster.fails("apply -f bank.toml", &["the shadow of function fraud-scoring", "--force"]);
    edit("max_attempts = 8", "max_attempts = 9");

    edit("\"120d\"", "\"1d\"");
    cluster.fails("apply -f bank.toml", &["older records of topic fraud-alerts", "--force"]);
    edit("compact = true", "compact = true\npartitions = 6");
    cluster.fails("apply -f bank.toml --force", &["line 17", "--move-keys"]);
    assert_eq!(steps(&cluster, "--force --move-keys"), ["change topic fraud-alerts", "change topic balances"]);
    assert_eq!(steps(&cluster, "--prune"), [""; 0]);
}

#[test]
fn an_error_has_its_line_and_changes_nothing() {
    let cluster = Cluster::with_brokers(1);
    cluster.copy_guest("velocity");
    cluster.write("bad.json", r#"{"type": 7}"#);
    let before = audit_head(&cluster);
    for (tail, wanted) in [
        ("retention = \"soon\"", "line 3: retention: expected a time"),
        ("\nretension = \"1d\"", "line 4: there is no key \"retension\": did you mean retention?"),
        ("partitions = ", "line 3: "),
        ("[topics.b]\nreplicas = 7", "line 3: "),
        ("[topic.b]", "line 3: unknown field `topic`"),
        ("[schemas.a]\nfile = \"bad.json\"", "line 4: bad.json: that is not valid JSON Schema"),
        ("[schemas.b]\nfile = \"bad.json\"", "line 3: there is no topic \"b\""),
        ("[users.u]\npermissions = [\"read:topics\"]", "line 4: \"read:topics\" is not a permission"),
        ("[functions.f]\ninput = \"a\"", "line 3: f needs a module"),
        ("[functions.f]\ninput = \"a\"\nmodule = \"none.wasm\"", "line 5: cannot read the module"),
        ("[functions.f]\nmodule = \"velocity.wasm\"\ninput = \"a\"\noutput = \"b\"", "line 6: there is no topic \"b\""),
        ("[functions.f]\nmodule = \"velocity.wasm\"\norder = \"time\"", "line 5: order: invalid value 'time'"),
    ] {
        cluster.write("bad.toml", format!("[topics.a]\n\n{tail}\n"));
        cluster.fails("apply -f bad.toml", &["nothing was changed: bad.toml", wanted]);
    }
    assert_eq!(audit_head(&cluster), before);

    cluster.write(
        "bad.toml",
        "[topics.a]\n[functions.f]\nmodule = \"velocity.wasm\"\ninput = \"a\"\nset.window = \"soon\"",
    );
    cluster.fails("apply -f bad.toml", &["1 of 2 changes made", "bad.toml: line 2: function f"]);
}
