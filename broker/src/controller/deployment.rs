//! A function's settings and limits.

use cauce_proto::{
    Error, Reason, Result,
    internal::FunctionRecord,
    v1::{DeployFunctionRequest, Hold, RecordOrder},
};
use cauce_record::Compression;
use cauce_runtime::{EFFECTS_BYTES_MAX, Fault, Manifest};

use super::bounded;
use crate::{guest::Guest, retry::Retries};

const SETTINGS_BYTES_MAX: usize = 64 << 10;
const MEMORY_BYTES_MIN: u64 = 2 << 20;
const RECORD_MS_MAX: u32 = 60_000;
const HELD_MAX: u32 = 100_000;
const YEAR_MS: u64 = 366 * 24 * 60 * 60 * 1000;
const QUOTA_BYTES_MIN: u64 = 1 << 10;
const LOG_BYTES_MAX: u64 = 1 << 20;

/// `pool` is the memory that all of a broker's guests share.
pub fn defaults(pool: usize) -> FunctionRecord {
    FunctionRecord {
        memory_bytes_max: memory_bytes_max(pool).min(64 << 20),
        record_ms_max: 1000,
        hold: Hold::Partition.into(),
        held_max: 10_000,
        dead_letter_run_max: 100,
        order: RecordOrder::Arrival.into(),
        lateness_ms: 5000,
        idle_ms: 10_000,
        sorted_bytes_max: 256 << 20,
        state_bytes_max: 16 << 30,
        output_bytes_max: EFFECTS_BYTES_MAX as u64,
        log_bytes_max: 64 << 10,
        compression: Compression::None.to_string(),
        ..FunctionRecord::default()
    }
}

/// Takes over those that are given.
pub fn configure(function: &mut FunctionRecord, request: &DeployFunctionRequest, pool: usize) -> Result<()> {
    function.settings.retain(|name, _| !request.unset.contains(name));
    function.settings.extend(request.settings.clone());
    if function.settings.iter().map(|(name, text)| name.len() + text.len() + 1).sum::<usize>() > SETTINGS_BYTES_MAX {
        let message = format!("the settings are over the limit of {SETTINGS_BYTES_MAX} bytes: shorten them");
        return Err(Error::new(Reason::TooLarge, message));
    }
    for (what, value, given, low, high) in [
        (
            "the memory limit",
            &mut function.memory_bytes_max,
            request.memory_bytes_max,
            MEMORY_BYTES_MIN,
            memory_bytes_max(pool),
        ),
        ("the lateness in ms", &mut function.lateness_ms, request.lateness_ms, 0, YEAR_MS),
        ("the idle period in ms", &mut function.idle_ms, request.idle_ms, 0, YEAR_MS),
        (
            "the limit on sorted records",
            &mut function.sorted_bytes_max,
            request.sorted_bytes_max,
            QUOTA_BYTES_MIN,
            1 << 40,
        ),
        ("the limit on state", &mut function.state_bytes_max, request.state_bytes_max, QUOTA_BYTES_MIN, 1 << 50),
        ("the limit on output", &mut function.output_bytes_max, request.output_bytes_max, 1, EFFECTS_BYTES_MAX as u64),
        ("the limit on logs", &mut function.log_bytes_max, request.log_bytes_max, 0, LOG_BYTES_MAX),
    ] {
        *value = bounded(what, given, *value, low, high)?;
    }
    function.record_ms_max =
        bounded("the time limit in ms", request.record_ms_max, function.record_ms_max, 1, RECORD_MS_MAX)?;
    function.held_max = bounded("the number of records held back", request.held_max, function.held_max, 1, HELD_MAX)?;
    function.dead_letter_run_max = request.dead_letter_run_max.unwrap_or(function.dead_letter_run_max);
    function.lineage = request.lineage.unwrap_or(function.lineage);
    function.retries = Some(Retries::of(function.retries).change(request.retries)?.into());
    if Hold::try_from(request.hold).map_err(Error::invalid)? != Hold::Unspecified {
        function.hold = request.hold;
    }
    if RecordOrder::try_from(request.order).map_err(Error::invalid)? != RecordOrder::Unspecified {
        function.order = request.order;
    }
    if let Some(name) = &request.compression {
        let unknown = |hint| Error::invalid(format_args!("that compression is unknown: {hint}"));
        function.compression = name.parse::<Compression>().map_err(unknown)?.to_string();
    }
    Ok(())
}

/// Blocks.
pub fn check_start(guest: &dyn Guest) -> Result<Manifest> {
    guest.check().map_err(|fault| match fault {
        Fault::Crowded => Error::unavailable(format_args!("the function {fault}")),
        Fault::Settings(_) => {
            Error::invalid(format_args!("the function {fault}. Settings are changed with --set and --unset"))
        }
        _ => Error::invalid(format_args!("while starting, the function {fault}")),
    })
}

/// A runaway guest must meet its own limit, which fails its record, before the pool's, which only makes it wait.
fn memory_bytes_max(pool: usize) -> u64 {
    pool as u64 / 2
}
