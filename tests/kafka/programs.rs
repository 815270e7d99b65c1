//! Runs the clients that `scripts/test` installs.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::cluster::{Cluster, KillOnDrop, eventually, outside, repository, succeeded};

#[derive(Clone, Copy, PartialEq)]
pub enum Library {
    Java,
    Confluent,
    Kcat,
    Franz,
}

pub struct Programs {
    built: PathBuf,
    pub python: PathBuf,
}

/// A program in the background, whose output goes to files.
pub struct Running {
    pub process: KillOnDrop,
    output: NamedTempFile,
    errors: NamedTempFile,
}

impl Programs {
    pub fn installed() -> Option<Self> {
        Some(Self { built: outside("CAUCE_TEST_KAFKA")?, python: outside("CAUCE_TEST_PYTHON")? })
    }

    pub fn java(&self, class: &str) -> Command {
        let (mut java, built) = (Command::new("java"), self.built.display());
        java.args([
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-Xmx512m",
            "-cp",
            &format!("{built}:{built}/jars/*"),
            class,
        ]);
        java
    }

    /// `mode` is the driver's. `settings` are separated by spaces.
    pub fn driver(&self, cluster: &Cluster, library: Library, mode: &str, topic: &str, settings: &str) -> Command {
        let file = settings_file(cluster, library, settings);
        let mut command = match library {
            Library::Java => self.java("Driver"),
            Library::Franz => Command::new(self.built.join("franz")),
            Library::Confluent => Command::new(&self.python),
            Library::Kcat => {
                let mut kcat = Command::new("kcat");
                // Without -E it exits once it has seen each broker go down, even if they have come back since.
                kcat.args(["-E", "-F"]).arg(file);
                match settings.split(' ').find_map(|setting| setting.strip_prefix("group.id=")) {
                    Some(group) => kcat.args(["-u", "-f", "%p %o %k:%s\n", "-G", group, topic]),
                    None => kcat.args(["-P", "-K:", "-t", topic]),
                };
                return kcat;
            }
        };
        command.args((library == Library::Confluent).then(|| repository().join("tests/kafka/python/driver.py")));
        command.arg(mode).arg(file).arg(topic);
        command
    }
}

/// The bootstrap addresses and TLS, as `docs/kafka.md` gives them, and then `more`.
pub fn settings_file(cluster: &Cluster, library: Library, more: &str) -> PathBuf {
    let [ca, cert, key] = ["ca", "cert", "key"].map(|name| cluster.file(name));
    let tls = match library {
        Library::Java => {
            let both = keep(cluster, &[key, cert].map(|path| fs::read_to_string(path).unwrap()).concat());
            let both = both.display();
            format!(
                "ssl.truststore.type=PEM\nssl.truststore.location={ca}\nssl.keystore.type=PEM\nssl.keystore.location={both}"
            )
        }
        _ => format!("ssl.ca.location={ca}\nssl.certificate.location={cert}\nssl.key.location={key}"),
    };
    let more: String = more.split_whitespace().flat_map(|setting| [setting, "\n"]).collect();
    keep(cluster, &format!("bootstrap.servers={}\nsecurity.protocol=SSL\n{tls}\n{more}", bootstrap(cluster)))
}

pub fn bootstrap(cluster: &Cluster) -> String {
    let status = cluster.json("dev status --dir dev");
    Vec::from_iter(status["brokers"].as_array().unwrap().iter().map(|broker| broker["kafka"].as_str().unwrap()))
        .join(",")
}

fn keep(cluster: &Cluster, text: &str) -> PathBuf {
    let (mut file, path) = NamedTempFile::new_in(&cluster.dir).unwrap().keep().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    path
}

/// Runs it to its end.
pub fn feed(command: Command, input: &str) -> Output {
    let mut running = Running::start(command);
    let _has_ended = running.process.0.stdin.take().unwrap().write_all(input.as_bytes());
    running.wait()
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let [output, errors] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let open = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        let child = command.stdin(Stdio::piped()).stdout(open(&output)).stderr(open(&errors)).spawn().unwrap();
        Self { process: KillOnDrop(child), output, errors }
    }

    /// Those that are whole so far.
    pub fn lines(&self) -> Vec<String> {
        let text = read(self.output.path());
        text.split_inclusive('\n').filter_map(|line| Some(line.strip_suffix('\n')?.to_owned())).collect()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.0), signal).unwrap();
    }

    /// Asks it to end, and returns what it printed.
    pub fn stop(mut self) -> Vec<String> {
        assert!(self.process.0.try_wait().unwrap().is_none(), "it has ended by itself");
        self.signal(Signal::TERM);
        self.wait();
        self.lines()
    }

    #[track_caller]
    pub fn finish(mut self) -> String {
        succeeded(self.wait())
    }

    fn wait(&mut self) -> Output {
        eventually("the program ends", || self.process.0.try_wait().unwrap().is_some());
        let [stdout, stderr] = [&self.output, &self.errors].map(|file| fs::read(file).unwrap());
        Output { status: self.process.0.wait().unwrap(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let errors = read(self.errors.path());
            eprintln!("--- a client\n{}", &errors[errors.floor_char_boundary(errors.len().saturating_sub(6000))..]);
        }
    }
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}
