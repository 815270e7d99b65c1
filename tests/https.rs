//! Calls the management API, with curl.

use std::{
    collections::BTreeMap,
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use serde_json::Value;

use crate::cluster::{Cluster, succeeded};

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// With names in lower case.
    pub headers: BTreeMap<String, String>,
    /// Null if there is none, and a string if it is not JSON.
    pub body: Value,
}

impl Cluster {
    /// `request` is a method and a path, which is under the cluster unless it begins with a slash.
    pub fn curl(&self, token: Option<&str>, request: &str, body: &Value) -> Command {
        let ((method, path), mut curl) = (request.split_once(' ').unwrap(), Command::new("curl"));
        let path = if path.starts_with('/') { path.to_owned() } else { format!("/clusters/dev/{path}") };
        curl.args(["--silent", "--show-error", "--include", "--globoff", "--noproxy", "*", "--max-time", "150"]);
        curl.args([
            "--cacert",
            self.file("ca"),
            "--request",
            method,
            &format!("https://{}{path}", self.of_broker(1, "http")),
        ]);
        curl.args(token.into_iter().flat_map(|token| ["--oauth2-bearer", token]));
        if !body.is_null() {
            static BODIES: AtomicU32 = AtomicU32::new(0);
            let name = format!("body-{}.json", BODIES.fetch_add(1, Ordering::Relaxed));
            self.write(&name, body.to_string());
            curl.args([
                "--header",
                "Content-Type: application/json",
                "--header",
                "Expect:",
                "--data-binary",
                &format!("@{name}"),
            ]);
        }
        curl.current_dir(&self.dir);
        curl
    }

    /// As the administrator. It must get this status.
    #[track_caller]
    pub fn rest(&self, request: &str, body: Value, status: u16) -> Value {
        let reply = send(&mut self.curl(Some(self.file("token")), request, &body));
        assert_eq!(reply.status, status, "{request}: {reply:?}");
        reply.body
    }

    /// The secret of a new token.
    #[track_caller]
    pub fn token(&self, options: &str) -> String {
        self.run(&format!("token create {options}")).trim().to_owned()
    }
}

#[track_caller]
pub fn send(curl: &mut Command) -> Reply {
    let output = succeeded(curl.output().expect("scripts/test installs curl"));
    let (head, body) = output.split_once("\r\n\r\n").unwrap();
    let headers = head
        .lines()
        .filter_map(|line| line.split_once(": "))
        .map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let reply = Reply {
        status: head.split(' ').nth(1).unwrap().parse().unwrap(),
        headers: headers.collect(),
        body: match body {
            "" => Value::Null,
            text if head.contains("content-type: text/") => text.into(),
            json => serde_json::from_str(json).unwrap(),
        },
    };
    if reply.status >= 400 {
        assert_eq!(
            (&*reply.headers["content-type"], &reply.body["status"]),
            ("application/problem+json", &reply.status.into())
        );
    }
    reply
}
