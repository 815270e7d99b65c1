//! Setting up a cluster for real machines.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use crate::cluster::{BINARY, Cluster, outside, repository, succeeded};

#[test]
fn three_brokers_in_separate_network_namespaces_are_set_up_by_the_manuals_own_commands() {
    let Some(unshare) = outside("CAUCE_TEST_UNSHARE") else { return };
    let (dir, mut command) = (tempfile::tempdir().unwrap(), Command::new(unshare));
    command.args(["--map-root-user", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    command.arg(repository().join("tests/namespaces")).arg(BINARY).arg(repository().join("docs/setup.md"));
    succeeded(command.current_dir(&dir).output().unwrap());
}

#[test]
fn init_checks_its_addresses_and_keeps_its_keys_private() {
    let cluster = Cluster::with_brokers(1);
    for (options, cause) in [
        ("--broker 10.0.0.1,10.0.1.1 --subnet 10.0.0.0/24", "10.0.1.1 is outside"),
        ("--broker 10.0.0.255 --subnet 10.0.0.0/24", "broadcast address"),
        ("--broker localhost --subnet 10.0.0.0/24", "is outside"),
        ("--broker 203.0.113.1", "--allow-public"),
        ("--broker 10.0.0.1 --listen 203.0.113.1", "--allow-public"),
        ("--broker 10.0.0.1:7400,10.0.0.1:7402", "has one of those addresses"),
        ("--broker 10.0.0.1:65535", "lower port"),
        ("--broker 10.0.0.1 --out dev", "exists already"),
    ] {
        cluster.fails(&format!("cluster init bank {options}"), &[cause]);
        assert!(!cluster.dir.path().join("bank").exists());
    }
    let made = cluster.json("cluster init bank --broker one.bank.example,[fd00::2]:9000,203.0.113.1 --allow-public");
    assert_eq!(
        (&made["brokers"][0]["peer"], &made["brokers"][1]["http"]),
        (&"one.bank.example:7401".into(), &"[fd00::2]:9002".into())
    );
    let bank = cluster.dir.path().join("bank");
    assert!(fs::read_to_string(bank.join("broker-1/broker.toml")).unwrap().contains(r#"grpc = "0.0.0.0:7400""#));
    assert_eq!(private_keys(&bank), 3 * 3 + 1);

    let config = bank.join("broker-3/broker.toml");
    fs::write(&config, fs::read_to_string(&config).unwrap().replace("allow_public = true", "")).unwrap();
    cluster.fails("broker --config bank/broker-3/broker.toml", &["203.0.113.1 is a public address", "allow_public"]);

    cluster.run("dev down --dir dev");
    let (config, original) =
        (cluster.of_broker(1, "config"), fs::read_to_string(cluster.of_broker(1, "config")).unwrap());
    for (folder, cause) in [("data", "belongs to broker 1 of cluster"), ("tls", "they are those of broker-1")] {
        fs::write(
            config,
            original.replace(&format!("{folder:?}"), &format!("{:?}", bank.join("broker-1").join(folder))),
        )
        .unwrap();
        cluster.fails(&format!("broker --config {config}"), &[cause, made["id"].as_str().unwrap()]);
    }
    fs::write(config, original).unwrap();
    fs::set_permissions(Path::new(config).with_file_name("tls/broker.pem"), fs::Permissions::from_mode(0o644)).unwrap();
    cluster.fails(&format!("broker --config {config}"), &["broker.pem", "chmod 600"]);
}

/// Counts them, and checks that only their owner can read each.
fn private_keys(path: &Path) -> usize {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| private_keys(&entry.unwrap().path())).sum();
    }
    let is_key =
        path.extension().is_some_and(|it| it == "pem") && fs::read_to_string(path).unwrap().contains("PRIVATE KEY");
    assert!(!is_key || fs::metadata(path).unwrap().permissions().mode() & 0o077 == 0, "{}", path.display());
    is_key.into()
}
