//! Compiling, storing and deleting functions' modules.

use std::{collections::BTreeSet, time::Duration};

use bytes::Bytes;
use cauce_proto::{
    Error, Reason, Result,
    internal::{CompileRequest, FunctionRecord, ModuleRef},
};
use cauce_record::limits::MODULE_BYTES_MAX;
use futures_util::future::{join_all, try_join};
use tokio::time::timeout;

use super::Edit;
use crate::{broker::Broker, catalog, modules::Module};

const CHUNK_BYTES: usize = 1 << 20;
/// A broker that takes longer compiles the module when it needs it, like one that is down.
const PEER_TIME_MAX: Duration = Duration::from_secs(90);

/// A module that has compiled.
pub struct Upload {
    wasm: Bytes,
    pub module: Module,
    pub reference: ModuleRef,
}

impl Upload {
    /// Has every broker that is up compile it, so that no task waits for that when it switches.
    pub async fn compile(broker: &Broker, wasm: Bytes) -> Result<Self> {
        if wasm.len() > MODULE_BYTES_MAX {
            let message = format!(
                "a module of {} bytes is over the limit of {MODULE_BYTES_MAX}: build it with --release",
                wasm.len()
            );
            return Err(Error::new(Reason::TooLarge, message));
        }
        let peers = Vec::from_iter(
            broker
                .catalog()
                .cluster
                .brokers
                .iter()
                .map(|peer| peer.id)
                .filter(|&id| broker.platform.network.is_open(id)),
        );
        let elsewhere = join_all(peers.into_iter().map(|peer| broker.ask(peer, CompileRequest { wasm: wasm.clone() })));
        let elsewhere = async { Ok(timeout(PEER_TIME_MAX, elsewhere).await) };
        let ((module, sha256), _) = try_join(broker.modules.admit(wasm.clone()), elsewhere).await?;
        Ok(Self { module, reference: ModuleRef { sha256, chunks: wasm.len().div_ceil(CHUNK_BYTES) as u32 }, wasm })
    }

    /// Its record goes first, so that the chunks of an interrupted upload are found and deleted by a later command.
    pub(super) async fn store(&self, edit: &mut Edit<'_>) -> Result<()> {
        if edit
            .catalog
            .functions
            .values()
            .flat_map(|function| modules_of(function))
            .any(|module| *module == self.reference)
        {
            return Ok(());
        }
        let chunks = self.wasm.chunks(CHUNK_BYTES).map(|chunk| Some(self.wasm.slice_ref(chunk)));
        for change in [catalog::put_module(&self.reference)]
            .into_iter()
            .chain(catalog::module_chunk_keys(&self.reference).zip(chunks))
        {
            // Whatever became of that entry, the function is not deployed yet.
            edit.session.commit([change].into()).await.map_err(Error::unavailable)?;
        }
        Ok(())
    }
}

/// Deletes the modules that nothing will use once function `id` is `changed`, or gone.
pub(super) fn delete_unused(edit: &mut Edit, id: u64, changed: Option<&FunctionRecord>) {
    let others = edit.catalog.functions.values().map(|function| &**function).filter(|function| function.id != id);
    let used = BTreeSet::from_iter(others.chain(changed).flat_map(modules_of).map(|module| &module.sha256));
    let unused = edit.catalog.modules.values().filter(|module| !used.contains(&module.sha256));
    edit.changes.extend(unused.flat_map(catalog::delete_module));
}

fn modules_of(function: &FunctionRecord) -> impl Iterator<Item = &ModuleRef> {
    function.history.iter().chain([function]).chain(function.shadow.as_deref()).flat_map(|version| &version.module)
}
