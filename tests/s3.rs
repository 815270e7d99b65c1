//! A MinIO server of a test's own, behind a relay that can fail in the ways that a network does.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    path::PathBuf,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use cauce_client::Location;
use tempfile::TempDir;

use crate::cluster::{Cluster, KillOnDrop, eventually, outside, succeeded};

const KEY_ID: &str = "cauce-test";
const SECRET: &str = "cauce-test-secret";

pub struct S3 {
    program: PathBuf,
    dir: TempDir,
    /// The server's own, and the relay's.
    address: SocketAddr,
    relayed: SocketAddr,
    server: Option<KillOnDrop>,
    line: Arc<Mutex<Line>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Line {
    Clear,
    /// What is sent to the server trickles.
    Slow,
    /// A connection breaks once it has sent a little more.
    Breaking,
    Closed,
}

impl S3 {
    pub fn start() -> Option<Self> {
        // No connection comes from this address, so the port stays free while the server is stopped.
        let address = TcpListener::bind("127.0.0.2:0").unwrap().local_addr().unwrap();
        let (program, listener) = (outside("CAUCE_TEST_MINIO")?, TcpListener::bind("127.0.0.1:0").unwrap());
        let (relayed, line, dir) =
            (listener.local_addr().unwrap(), Arc::new(Mutex::new(Line::Clear)), tempfile::tempdir().unwrap());
        let mut s3 = Self { program, dir, address, relayed, server: None, line: line.clone() };
        thread::spawn(move || relay(&listener, address, &line));
        s3.resume();
        assert_eq!(s3.request("PUT", "plain", &[], "").0, 200);
        Some(s3)
    }

    pub fn stop(&mut self) {
        self.server = None;
    }

    pub fn resume(&mut self) {
        let mut minio = Command::new(&self.program);
        minio.args(["server", "--quiet", "--address", &self.address.to_string()]).arg(self.dir.path().join("data"));
        minio.env_clear().envs([("MINIO_ROOT_USER", KEY_ID), ("MINIO_ROOT_PASSWORD", SECRET)]);
        minio.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]).env("HOME", self.dir.path());
        self.server = Some(KillOnDrop(minio.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()));
        eventually("MinIO serves", || {
            TcpStream::connect(self.address).is_ok() && self.request("GET", "", &[], "").0 == 200
        });
    }

    pub fn set(&self, line: Line) {
        *self.line.lock().unwrap() = line;
    }

    /// `path` begins with a bucket, such as `plain`.
    pub fn location(&self, path: &str) -> Location {
        let mut location = Location::new(format!("s3://{path}"));
        location.endpoint = Some(format!("http://{}", self.relayed));
        (location.access_key_id, location.secret_access_key) = (Some(KEY_ID.into()), Some(SECRET.into()));
        location
    }

    /// Runs a command that is given `s3://` URLs.
    #[track_caller]
    pub fn run(&self, cluster: &Cluster, line: &str) -> String {
        succeeded(cluster.command(line).envs(self.variables()).output().unwrap())
    }

    pub fn variables(&self) -> [(&str, String); 3] {
        let endpoint = format!("http://{}", self.relayed);
        [("AWS_ENDPOINT_URL", endpoint), ("AWS_ACCESS_KEY_ID", KEY_ID.into()), ("AWS_SECRET_ACCESS_KEY", SECRET.into())]
    }

    /// One with Object Lock turned on, which by itself locks nothing.
    pub fn create_lockable(&self, bucket: &str) {
        assert_eq!(self.request("PUT", bucket, &["x-amz-bucket-object-lock-enabled: true"], "").0, 200);
    }

    pub fn lock_by_default(&self, bucket: &str, mode: &str) {
        let rule = format!("<Rule><DefaultRetention><Mode>{mode}</Mode><Days>1</Days></DefaultRetention></Rule>");
        let body = format!(
            "<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled>{rule}</ObjectLockConfiguration>"
        );
        assert_eq!(self.request("PUT", &format!("{bucket}?object-lock="), &[], &body).0, 200);
    }

    /// Each with its bucket in front, as a request takes it.
    pub fn names(&self, bucket: &str) -> Vec<String> {
        let listing = self.request("GET", &format!("{bucket}?list-type=2"), &[], "").1;
        listing.split("<Key>").skip(1).map(|rest| format!("{bucket}/{}", rest.split_once('<').unwrap().0)).collect()
    }

    /// Returns the status, and the head and body together.
    pub fn request(&self, method: &str, path: &str, headers: &[&str], body: &str) -> (u16, String) {
        let sha256 = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, body.as_bytes());
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--include", "--noproxy", "*", "--max-time", "60", "--request", method]);
        curl.args(["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", &format!("{KEY_ID}:{SECRET}")]);
        curl.args(["--header", &format!("x-amz-content-sha256: {}", hex::encode(sha256))]);
        if !body.is_empty() {
            curl.args(["--header", &format!("x-amz-checksum-sha256: {}", STANDARD.encode(sha256)), "--data-raw", body]);
        }
        curl.args(headers.iter().flat_map(|header| ["--header", header]))
            .arg(format!("http://{}/{path}", self.address));
        let answer = String::from_utf8_lossy(&curl.output().unwrap().stdout).into_owned();
        (answer.split(' ').nth(1).map_or(0, |status| status.parse().unwrap()), answer)
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        self.stop();
        self.set(Line::Closed);
        let _wakes_the_relay = TcpStream::connect(self.relayed);
    }
}

impl Cluster {
    /// Restarts the brokers with this change to each config.
    pub fn reconfigure(&mut self, change: impl Fn(&mut cauce_broker::Config)) {
        self.run("dev down --dir dev");
        (1..=3).for_each(|broker| self.configure(broker, &change));
        self.up();
    }
}

fn relay(listener: &TcpListener, server: SocketAddr, line: &Arc<Mutex<Line>>) {
    for client in listener.incoming().flatten().take_while(|_| *line.lock().unwrap() != Line::Closed) {
        let Ok(server) = TcpStream::connect(server) else { continue };
        let (to_server, to_client, line) = (server.try_clone().unwrap(), client.try_clone().unwrap(), line.clone());
        thread::spawn(move || pass(client, to_server, || *line.lock().unwrap()));
        thread::spawn(move || pass(server, to_client, || Line::Clear));
    }
}

fn pass(mut from: TcpStream, mut to: TcpStream, line: impl Fn() -> Line) {
    let (mut buffer, mut left) = (vec![0; 64 << 10], 4096);
    while let Ok(count @ 1..) = from.read(&mut buffer[..if line() == Line::Clear { 64 << 10 } else { 512 }]) {
        match line() {
            Line::Slow => thread::sleep(Duration::from_millis(100)),
            Line::Breaking if count > left => break,
            Line::Breaking => left -= count,
            Line::Clear | Line::Closed => {}
        }
        if to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    [from, to].iter().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
}
