//! A throwaway cluster, and the means to drive and break it.

use std::{
    cell::Cell,
    env, fs,
    io::{BufRead, BufReader, Write},
    os::unix::fs::FileExt,
    panic,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    sync::Once,
    thread::sleep,
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use cauce_broker::Config;
use cauce_client::{Client, Context};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

pub const BINARY: &str = env!("CARGO_BIN_EXE_cauce");

thread_local! {
    /// Said again after the brokers' logs, since often only the end of a test run's output is kept.
    static FAILURE: Cell<String> = const { Cell::new(String::new()) };
}

fn note_failures() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |failure| {
            FAILURE.set(failure.to_string());
            report(failure);
        }));
    });
}

pub struct Cluster {
    pub dir: TempDir,
    /// What `dev up` printed.
    info: Value,
}

impl Cluster {
    pub fn start() -> Self {
        Self::with_brokers(3)
    }

    pub fn with_brokers(count: u32) -> Self {
        note_failures();
        let mut cluster = Self { dir: tempfile::tempdir().unwrap(), info: Value::Null };
        cluster.info = cluster.json(&format!("dev up --dir dev --brokers {count}"));
        cluster
    }

    /// `variables` say how to reach S3.
    pub fn restored(url: &str, brokers: u32, variables: &[(&str, String)]) -> Self {
        let mut cluster = Self { dir: tempfile::tempdir().unwrap(), info: Value::Null };
        let mut up = cluster.command(&format!("dev up --dir dev --brokers {brokers} --restore {url} --json"));
        cluster.info = serde_json::from_str(&succeeded(up.envs(variables.iter().cloned()).output().unwrap())).unwrap();
        cluster
    }

    /// Starts the one that a release has left in its archive.
    pub fn unpacked(archive: &Path) -> Self {
        let mut cluster = Self { dir: tempfile::tempdir().unwrap(), info: Value::Null };
        succeeded(Command::new("tar").arg("-xf").arg(archive).current_dir(&cluster.dir).output().unwrap());
        // The administrator's certificate may have expired since, and then this starts the broker but fails.
        let _may_be_refused = cluster.command("dev up --dir dev").output().unwrap();
        let recover = "cluster recover --config dev/cluster/broker-1/broker.toml --out dev/cluster/admin";
        eventually("the broker leads", || cluster.command(recover).output().unwrap().status.success());
        cluster.up();
        cluster
    }

    /// One broker with the least memory, and a topic `t` of one partition.
    pub fn small() -> Self {
        let mut cluster = Self::with_brokers(1);
        cluster.kill(&[1]);
        cluster.configure(1, |config| config.memory = ByteSize::mib(256));
        cluster.up();
        cluster.run("topic create t --partitions 1");
        cluster
    }

    /// Restarts the brokers that are dead.
    pub fn up(&mut self) {
        self.info = self.json("dev up --dir dev");
    }

    pub fn signal(&self, broker: u32, signal: Signal) {
        kill_process(Pid::from_raw(self.pid(broker)).unwrap(), signal).unwrap();
    }

    /// Kills them at once, and returns when they are dead.
    pub fn kill(&self, brokers: &[u32]) {
        brokers.iter().for_each(|&broker| self.signal(broker, Signal::KILL));
        brokers.iter().for_each(|&broker| self.await_exit(broker));
    }

    pub fn await_exit(&self, broker: u32) {
        eventually("the broker exits", || find(&self.json("dev status --dir dev"), broker)["pid"].is_null());
    }

    /// One of the paths that `dev up` prints, such as `ca`.
    pub fn file(&self, name: &str) -> &str {
        self.info[name].as_str().unwrap()
    }

    /// One of the fields that `dev up` prints for a broker, such as `data_dir`.
    pub fn of_broker(&self, broker: u32, field: &str) -> &str {
        self.broker(broker)[field].as_str().unwrap()
    }

    fn broker(&self, broker: u32) -> &Value {
        find(&self.info, broker)
    }

    pub fn pid(&self, broker: u32) -> i32 {
        self.broker(broker)["pid"].as_i64().unwrap() as i32
    }

    pub fn data_dir(&self, broker: u32) -> &Path {
        Path::new(self.of_broker(broker, "data_dir"))
    }

    /// Changes a broker's config, for its next start.
    pub fn configure(&self, broker: u32, change: impl FnOnce(&mut Config)) {
        let path = self.of_broker(broker, "config");
        let mut config = Config::load(path.as_ref()).unwrap();
        change(&mut config);
        fs::write(path, toml::to_string(&config).unwrap()).unwrap();
    }

    /// The segments of a broker in which `text` appears.
    pub fn segments_with(&self, broker: u32, text: &str) -> Vec<PathBuf> {
        let list = |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
        let has_text = |path: &PathBuf| fs::read(path).is_ok_and(|bytes| position_of(text, &bytes).is_some());
        list(self.data_dir(broker).join("logs")).flat_map(list).filter(has_text).collect()
    }

    /// Flips a bit of `text`, which is in exactly one of the broker's segments.
    #[track_caller]
    pub fn damage(&self, broker: u32, text: &str) {
        let [segment] = &self.segments_with(broker, text)[..] else { panic!("{text} is not in one segment") };
        let position = position_of(text, &fs::read(segment).unwrap()).unwrap();
        let file = fs::File::options().write(true).open(segment).unwrap();
        file.write_all_at(&[text.as_bytes()[0] ^ 1], position as u64).unwrap();
    }

    #[track_caller]
    pub fn verify(&self) {
        self.run("cluster verify --wait 120s");
    }

    /// One field of what `cluster status` says about a broker.
    pub fn status_of(&self, broker: u32, field: &str) -> Value {
        find(&self.json("cluster status"), broker)[field].clone()
    }

    /// `line` is split at spaces. It runs in the cluster's own folder, which is its home too.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(line.split(' '));
        command
    }

    /// What is written to it is typed, and its output is all that the terminal shows.
    pub fn on_terminal(&self, line: &str) -> Command {
        let mut command = self.program("script");
        command.args(["--quiet", "--return", "--command", &format!(r#""$CAUCE_BINARY" {line}"#), "/dev/null"]);
        command.env("CAUCE_BINARY", BINARY).env("SHELL", "/bin/sh").stdin(Stdio::piped());
        command
    }

    fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.dir).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.env("HOME", self.dir.path()).env_remove("XDG_CONFIG_HOME").env_remove("XDG_DATA_HOME");
        command.env("CAUCE_CONTEXT", "dev/context.toml");
        command
    }

    pub fn spawn(&self, line: &str) -> Child {
        self.command(line).spawn().unwrap()
    }

    /// Starts one broker alone, which `dev up` cannot.
    pub fn foreground(&self, broker: u32) -> KillOnDrop {
        KillOnDrop(self.spawn(&format!("broker --config {}", self.of_broker(broker, "config"))))
    }

    /// Returns its standard output.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        succeeded(self.command(line).output().unwrap())
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    pub fn lines(&self, line: &str) -> Vec<Value> {
        self.run(&format!("{line} --json")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The command must exit with 1, and say all of `wanted`.
    #[track_caller]
    pub fn fails(&self, line: &str, wanted: &[&str]) {
        let output = self.command(line).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(1) && wanted.iter().all(|text| said.contains(text)),
            "{line}: {}, {said}",
            output.status
        );
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.dir.path().join(name), contents).unwrap();
    }

    pub fn create(&self, topics: &[&str]) {
        topics.iter().for_each(|topic| drop(self.run(&format!("topic create {topic} --partitions 6"))));
    }

    /// Makes an example's module available as `NAME.wasm`.
    pub fn copy_guest(&self, name: &str) {
        let module =
            fs::read(guests().join(format!("{name}.wasm"))).expect("scripts/test builds the example functions");
        self.write(&format!("{name}.wasm"), module);
    }

    #[track_caller]
    pub fn deploy(&self, name: &str, example: &str, options: &str) {
        self.copy_guest(example);
        self.run(&format!("function deploy {name} {example}.wasm {options}"));
    }

    #[track_caller]
    pub fn produce(&self, topic: &str, records: impl IntoIterator<Item = Value>) {
        self.write("records.jsonl", records.into_iter().map(|record| format!("{record}\n")).collect::<String>());
        self.run(&format!("produce {topic} --records records.jsonl"));
    }

    /// By partition and offset.
    #[track_caller]
    pub fn consume(&self, topic: &str) -> Vec<Value> {
        let mut records = self.lines(&format!("consume {topic} --from earliest --until-end"));
        records.sort_by_key(|record| record["partition"].as_u64());
        records
    }

    #[track_caller]
    pub fn values(&self, topic: &str) -> Vec<String> {
        self.consume(topic).iter().map(|record| record["value"].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    pub fn wait(&self, group: &str) {
        self.run(&format!("group wait {group} --timeout 300s"));
    }

    #[track_caller]
    pub fn group(&self, name: &str) -> Value {
        self.json(&format!("group describe {name}"))
    }

    /// The chosen fields of each of a group's dead letters, as JSON pointers.
    #[track_caller]
    pub fn letters(&self, group: &str, fields: &[&str]) -> Value {
        let choose =
            |letter: &Value| Value::from_iter(fields.iter().map(|field| letter.pointer(field).unwrap().clone()));
        self.lines(&format!("dlq list {group}")).iter().map(choose).collect()
    }

    /// One field of each partition.
    #[track_caller]
    pub fn partitions(&self, topic: &str, field: &str) -> Vec<u64> {
        let described = self.json(&format!("topic describe {topic}"));
        described["partitions"].as_array().unwrap().iter().map(|partition| partition[field].as_u64().unwrap()).collect()
    }

    #[track_caller]
    pub fn stored(&self, topic: &str) -> u64 {
        self.partitions(topic, "end").iter().sum()
    }

    pub async fn client(&self) -> Client {
        Client::connect(&Context::load(self.file("context")).unwrap()).await.unwrap()
    }

    /// For generated stubs, to one broker.
    pub fn channel(&self, broker: u32) -> Channel {
        self.endpoint(broker).connect_lazy()
    }

    pub fn endpoint(&self, broker: u32) -> Endpoint {
        self.endpoint_for("dev/cluster/admin", broker)
    }

    /// With the credentials that are in a folder.
    pub fn endpoint_for(&self, dir: &str, broker: u32) -> Endpoint {
        let [ca, cert, key] =
            ["ca.pem", "cert.pem", "key.pem"].map(|name| fs::read(self.dir.path().join(dir).join(name)).unwrap());
        let tls =
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)).identity(Identity::from_pem(cert, key));
        endpoint(self.of_broker(broker, "grpc"), tls)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.command("dev down --dir dev").output();
        for broker in self.info["brokers"].as_array().into_iter().flatten() {
            let log = fs::read_to_string(broker["log"].as_str().unwrap()).unwrap_or_default();
            if std::thread::panicking() {
                eprintln!("--- broker {}\n{log}", broker["id"]);
            } else {
                assert!(!log.contains("panicked") && !log.contains("dropped a Raft message"), "{log}");
            }
        }
        if std::thread::panicking() {
            eprintln!("--- why the test failed\n{}", FAILURE.take());
        }
    }
}

pub struct KillOnDrop(pub Child);

impl KillOnDrop {
    /// Waits until it does, or has logged a good deal else.
    pub fn says(&mut self, text: &str) -> bool {
        BufReader::new(self.0.stderr.as_mut().unwrap()).lines().take(10).any(|line| line.unwrap().contains(text))
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ended_already = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Records for one partition.
pub fn texts<T: ToString>(partition: u32, values: impl IntoIterator<Item = T>) -> Vec<Value> {
    values.into_iter().map(|value| json!({"partition": partition, "value": value.to_string()})).collect()
}

/// Null if it is not listed.
fn find(listing: &Value, broker: u32) -> &Value {
    listing["brokers"].as_array().unwrap().iter().find(|listed| listed["id"] == broker).unwrap_or(&Value::Null)
}

fn position_of(text: &str, bytes: &[u8]) -> Option<usize> {
    bytes.windows(text.len()).position(|window| window == text.as_bytes())
}

pub fn channel(address: &str, tls: ClientTlsConfig) -> Channel {
    endpoint(address, tls).connect_lazy()
}

fn endpoint(address: &str, tls: ClientTlsConfig) -> Endpoint {
    Endpoint::from_shared(format!("https://{address}")).unwrap().tls_config(tls).unwrap()
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn guests() -> PathBuf {
    env::var_os("CAUCE_GUESTS").map_or(repository().join("target/guests"), PathBuf::from)
}

/// A path that a variable gives to outside data or a tool. Without it the test is skipped, except in CI.
pub fn outside(variable: &str) -> Option<PathBuf> {
    let path = env::var_os(variable).map(PathBuf::from).filter(|path| path.exists());
    if path.is_none() {
        assert!(env::var_os("CAUCE_TEST_STRICT").is_none(), "{variable} does not name anything that exists");
        // Not with eprintln, which the test harness would hide.
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {variable} does not name anything that exists");
    }
    path
}

/// Returns its standard output.
#[track_caller]
pub fn succeeded(output: Output) -> String {
    let stdout = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{}: {}\n{stdout:.2000}", output.status, String::from_utf8_lossy(&output.stderr));
    stdout
}

/// The limit is only there to end a test that has failed.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(120), "never true: {what}");
        sleep(Duration::from_millis(20));
    }
}
