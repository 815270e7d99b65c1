//! Cargo would not notice a new file by itself.

fn main() {
    if std::env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").is_none() {
        println!("cargo::rerun-if-changed=site");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
