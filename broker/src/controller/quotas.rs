//! Setting clients' quotas.

use cauce_proto::{
    Error, Result,
    internal::{CommandResult, QuotaRecord},
    v1::Quota,
};

use super::{Edit, bounded};
use crate::catalog;

const QUOTAS_MAX: usize = 10_000;
const NAME_BYTES_MAX: usize = 256;
const RATE_MIN: u64 = 1024;
const RATE_MAX: u64 = 1 << 40;

pub(super) fn set(edit: &mut Edit, Quota { name, produce_rate, fetch_rate }: Quota) -> Result<CommandResult> {
    if !(1..=NAME_BYTES_MAX).contains(&name.len()) {
        return Err(Error::invalid(format_args!(
            "a quota's name has 1 to {NAME_BYTES_MAX} bytes: give a user's name, or *"
        )));
    }
    for rate in [produce_rate, fetch_rate] {
        bounded("a rate in bytes a second", rate, RATE_MIN, RATE_MIN, RATE_MAX)?;
    }
    if edit.catalog.quotas.len() >= QUOTAS_MAX && !edit.catalog.quotas.contains_key(&name) {
        return Err(Error::invalid(format_args!(
            "a cluster has at most {QUOTAS_MAX} quotas: delete some, and use * for the rest"
        )));
    }
    edit.changes.extend([catalog::put_quota(&QuotaRecord { name, produce_rate, fetch_rate })]);
    Ok(CommandResult::default())
}
