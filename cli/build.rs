//! Gathers the files of a new function's project, so that the binary can make one anywhere.

use std::{env, error::Error, fs, path::Path};

/// Each with its language, its path in the repository, and its place in a project. A folder brings all that is in it.
const SOURCES: [(&str, &str, &str); 21] = [
    ("all", "guest-sdk/template", ""),
    ("all", "guest-sdk/wit", "cauce-sdk/wit"),
    ("rust", "examples/functions/velocity/src", "src"),
    ("rust", "guest-sdk/rust/template", ""),
    ("rust", "guest-sdk/abi", "cauce-sdk/abi"),
    ("rust", "guest-sdk/rust/Cargo.toml", "cauce-sdk/rust/Cargo.toml"),
    ("rust", "guest-sdk/rust/src", "cauce-sdk/rust/src"),
    ("python", "examples/functions-python/velocity.py", "function.py"),
    ("python", "guest-sdk/python/template", ""),
    ("python", "guest-sdk/python/README.md", "cauce-sdk/python/README.md"),
    ("python", "guest-sdk/python/build.py", "cauce-sdk/python/build.py"),
    ("python", "guest-sdk/python/cauce", "cauce-sdk/python/cauce"),
    ("python", "guest-sdk/python/requirements.txt", "cauce-sdk/python/requirements.txt"),
    ("js", "examples/functions-js/velocity.js", "function.js"),
    ("js", "guest-sdk/js/template", ""),
    ("js", "guest-sdk/js/README.md", "cauce-sdk/js/README.md"),
    ("js", "guest-sdk/js/build.mjs", "cauce-sdk/js/build.mjs"),
    ("js", "guest-sdk/js/package.json", "cauce-sdk/js/package.json"),
    ("js", "guest-sdk/js/package-lock.json", "cauce-sdk/js/package-lock.json"),
    ("js", "guest-sdk/js/src", "cauce-sdk/js/src"),
    ("js", "guest-sdk/js/tools", "cauce-sdk/js/tools"),
];

fn main() -> Result<(), Box<dyn Error>> {
    let mut files = vec![("rust", "cauce-sdk/Cargo.toml".to_owned(), sdk_workspace()?)];
    for (language, source, place) in SOURCES {
        println!("cargo::rerun-if-changed=../{source}");
        gather(language, &Path::new("..").join(source), place, &mut files)
            .map_err(|error| format!("{source}: {error}"))?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("project_files.rs"), format!("&{files:?}"))?)
}

fn gather(
    language: &'static str,
    path: &Path,
    place: &str,
    files: &mut Vec<(&'static str, String, String)>,
) -> Result<(), Box<dyn Error>> {
    if !path.is_dir() {
        // Under their real names, git and cargo would act on these in the repository.
        let place = place.replace("gitignore", ".gitignore").replace(".template", "");
        files.push((language, place, fs::read_to_string(path)?));
        return Ok(());
    }
    for file in fs::read_dir(path)? {
        let name = file?.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.') && !["__pycache__", "node_modules"].contains(&&*name) {
            gather(language, &path.join(&name), format!("{place}/{name}").trim_start_matches('/'), files)?;
        }
    }
    Ok(())
}

/// The Rust SDK's crates inherit from a workspace, so their copies get one with what they use of ours.
fn sdk_workspace() -> Result<String, Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../Cargo.toml");
    let (ours, sdk) = (
        fs::read_to_string("../Cargo.toml")?,
        fs::read_to_string("../guest-sdk/rust/Cargo.toml")? + &fs::read_to_string("../guest-sdk/abi/Cargo.toml")?,
    );
    let mut manifest = "[workspace]\nresolver = \"3\"\nmembers = [\"abi\", \"rust\"]\n\n[workspace.lints]\n".to_owned();
    for line in ours
        .lines()
        .skip_while(|line| *line != "[workspace.package]")
        .take_while(|line| !line.starts_with("[workspace.lints"))
    {
        let is_used = line.split_once(" = ").is_some_and(|(name, _)| sdk.contains(&format!("\n{name}.workspace")));
        if is_used || line.starts_with('[') {
            manifest += &format!("{}{}\n", if is_used { "" } else { "\n" }, line.replace("guest-sdk/", ""));
        }
    }
    Ok(manifest)
}
