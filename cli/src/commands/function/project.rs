//! `cauce function new` and `build`. A project has its own copy of the SDK, so it needs nothing but its language's tools.

use std::{
    env, fs, io,
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use serde_json::{Value, json};

use crate::output::Output;

/// Each file's language, its place in a project, and its text. `build.rs` gathers them.
const FILES: &[(&str, &str, &str)] = include!(concat!(env!("OUT_DIR"), "/project_files.rs"));
const SDK_DIR: &str = "cauce-sdk/";
const RUST_TARGET: &str = "wasm32-unknown-unknown";

#[derive(clap::Args)]
pub struct New {
    /// The folder to make. Its name is the function's
    dir: PathBuf,
    #[arg(long, value_enum, default_value = "rust")]
    lang: Language,
}

#[derive(clap::Args)]
pub struct Build {
    /// A folder that `cauce function new` has made
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Where to put the module [default: NAME.wasm in that folder]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Rust,
    Python,
    Js,
}

pub fn new(New { dir, lang }: New, out: Output) -> Result<()> {
    let name = name_of(&path::absolute(&dir)?)?;
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || "-_".contains(character));
    ensure!(
        is_plain,
        "{name:?} cannot name a function: begin with a letter, and use only letters, digits, hyphens and underscores"
    );
    ensure!(
        !dir.exists() || fs::read_dir(&dir).is_ok_and(|mut files| files.next().is_none()),
        "{} exists already: choose another name",
        dir.display()
    );
    let language = match lang {
        Language::Rust => "rust",
        Language::Python => "python",
        Language::Js => "js",
    };
    for (_, place, text) in FILES.iter().filter(|(of, ..)| [language, "all"].contains(of)) {
        let (path, text) = (
            dir.join(place),
            if place.starts_with(SDK_DIR) { text.to_string() } else { text.replace("{{name}}", &name) },
        );
        let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let next = format!("cauce function build\n  cauce function test {name}.wasm --records records.jsonl");
    out.show(
        &json!({"name": name, "dir": dir, "lang": language}),
        format_args!("Made {}. In that folder, try:\n  {next}", dir.display()),
    )
}

pub fn build(Build { dir, out: module }: Build, out: Output) -> Result<()> {
    let dir = fs::canonicalize(&dir).with_context(|| format!("cannot use {}", dir.display()))?;
    let module = path::absolute(module.unwrap_or(dir.join(format!("{}.wasm", name_of(&dir)?))))?;
    let script = |program, script: &str, source| {
        ensure!(
            dir.join(SDK_DIR).join(script).is_file(),
            "{} has no {SDK_DIR}{script}: copy that from a new project",
            dir.display()
        );
        run(Command::new(program).arg(format!("{SDK_DIR}{script}")).arg(source).arg(&module).stdout(io::stderr()), &dir)
            .map(drop)
    };
    match ["Cargo.toml", "function.py", "function.ts", "function.js"].into_iter().find(|file| dir.join(file).is_file())
    {
        Some("Cargo.toml") => build_rust(&dir, &module)?,
        Some(source @ "function.py") => script("python3", "python/build.py", source)?,
        Some(source) => script("node", "js/build.mjs", source)?,
        None => bail!(
            "{} has no Cargo.toml, function.py, function.js or function.ts: begin with `cauce function new`",
            dir.display()
        ),
    }
    let bytes = fs::metadata(&module)?.len();
    out.show(
        &json!({"module": module, "bytes": bytes}),
        format_args!("Built {}, {}.", module.display(), ByteSize(bytes)),
    )
}

fn build_rust(dir: &Path, module: &Path) -> Result<()> {
    check_rust_toolchain(dir)?;
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--release", "--target", RUST_TARGET, "--message-format", "json-render-diagnostics"]);
    let messages = run(cargo.stdout(Stdio::piped()), dir)?;
    let messages = Vec::from_iter(messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()));
    let files =
        messages.iter().filter_map(|message| message["filenames"].as_array()).flatten().filter_map(Value::as_str);
    let built = files
        .rev()
        .find(|file| file.ends_with(".wasm"))
        .context(r#"cargo made no module: set crate-type = ["cdylib"] under [lib]"#)?;
    fs::copy(built, module).map(drop).with_context(|| format!("cannot write {}", module.display()))
}

fn check_rust_toolchain(dir: &Path) -> Result<()> {
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    let asked = rustc.args(["--print", "target-libdir", "--target", RUST_TARGET]).current_dir(dir).output();
    let Some(asked) = asked.ok().filter(|asked| asked.status.success()) else {
        bail!("this takes Rust: install it from https://rustup.rs, and then run `rustup target add {RUST_TARGET}`")
    };
    ensure!(
        Path::new(String::from_utf8_lossy(&asked.stdout).trim()).is_dir(),
        "this Rust cannot compile to WebAssembly yet: run `rustup target add {RUST_TARGET}`, or without rustup install one that can, \
         as with `micromamba install -c conda-forge rust rust-std-{RUST_TARGET}`"
    );
    Ok(())
}

/// Returns its standard output, if that is piped.
fn run(command: &mut Command, dir: &Path) -> Result<String> {
    let program = command.get_program().display().to_string();
    let ended = command
        .current_dir(dir)
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {program}: install it"))?;
    ensure!(ended.status.success(), "the build failed: {program} says why above");
    Ok(String::from_utf8_lossy(&ended.stdout).into_owned())
}

fn name_of(dir: &Path) -> Result<String> {
    Ok(dir
        .file_name()
        .with_context(|| format!("{} has no name to give a function", dir.display()))?
        .to_string_lossy()
        .into_owned())
}
