//! What a function needs from whoever runs it: a broker, or a [`Harness`](crate::Harness).

/// As the WIT world has it.
pub trait Host {
    fn log(&self, line: &str);
    fn enter(&self, slot: u32, timestamp: i64, offset: u64);
    fn get(&self, slot: u32, name: &[u8]) -> Option<Vec<u8>>;
    fn put(&self, slot: u32, name: &[u8], value: Option<&[u8]>);
    fn scan(&self, slot: u32, start: &[u8], end: &[u8], limit: u32) -> Vec<(Vec<u8>, Vec<u8>)>;
    fn look_up(&self, table: u32, key: &[u8]) -> Option<Vec<u8>>;
}

/// What a deployment calls its topics.
#[derive(Default)]
pub struct Names {
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub tables: Vec<String>,
}

/// `what` is an input, output or table.
pub(crate) fn number_of(what: &str, names: &[String], name: &str) -> Result<u32, String> {
    let missing = || format!("it needs the {what} {name:?}: deploy it with --{what} {name}=TOPIC");
    names.iter().position(|given| given == name).map(|number| number as u32).ok_or_else(missing)
}
