//! Functions, as clients see them.

use std::time::Duration;

use cauce_proto::{
    Error, Reason, Result,
    internal::{
        Binding, CompileRequest, Deed, FunctionRecord, Inspection, Nothing, browse_request::What, command::Kind,
    },
    v1::{
        DeleteFunctionRequest, DeleteFunctionResponse, DeployFunctionRequest, DeployFunctionResponse,
        DescribeFunctionRequest, DescribeFunctionResponse, Function, FunctionVersion, GetFunctionModuleRequest,
        GetFunctionModuleResponse, ListFunctionVersionsRequest, ListFunctionVersionsResponse, ListFunctionsRequest,
        ListFunctionsResponse, PauseFunctionRequest, PauseFunctionResponse, ResumeFunctionRequest,
        ResumeFunctionResponse, RollBackFunctionRequest, RollBackFunctionResponse, VersionSwitch,
    },
};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{sleep, timeout};

use super::PAGES_AT_ONCE_MAX;
use crate::{broker::Broker, retry::Retries};

const ADOPTION_TIME_MAX: Duration = Duration::from_secs(120);
/// How often a call that waits for tasks looks at them.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(25);

impl Broker {
    pub async fn deploy_function(&self, deed: &Deed, request: DeployFunctionRequest) -> Result<DeployFunctionResponse> {
        let function = self.revise(deed, Kind::DeployFunction(request)).await?;
        Ok(DeployFunctionResponse { function: Some(describe(&function)) })
    }

    pub async fn roll_back_function(
        &self,
        deed: &Deed,
        request: RollBackFunctionRequest,
    ) -> Result<RollBackFunctionResponse> {
        let function = self.revise(deed, Kind::RollBackFunction(request)).await?;
        Ok(RollBackFunctionResponse { function: Some(describe(&function)) })
    }

    pub async fn list_function_versions(
        &self,
        request: ListFunctionVersionsRequest,
    ) -> Result<ListFunctionVersionsResponse> {
        let function = self.catalog_confirmed().await?.function(&request.name)?.clone();
        let version = |version| Function { tasks: function.tasks.len() as u32, ..describe(version) };
        let versions = function.history.iter().chain([&*function]).map(version);
        let mut versions =
            Vec::from_iter(versions.map(|function| FunctionVersion { function: Some(function), switches: Vec::new() }));
        let read = |partition| self.browse(&function, partition, What::Switches(Nothing {}));
        let pages = stream::iter(0..function.tasks.len() as u32).map(read).buffered(PAGES_AT_ONCE_MAX);
        for (partition, mut switches) in (0..).zip(pages.map_ok(|page| page.switches).try_collect::<Vec<_>>().await?) {
            for FunctionVersion { function: deployed, switches: listed } in &mut versions {
                let offsets = deployed
                    .as_ref()
                    .and_then(|deployed| switches.remove(&deployed.version))
                    .unwrap_or_default()
                    .offsets;
                listed.extend(function.inputs.iter().zip(offsets).map(|(input, offset)| VersionSwitch {
                    topic: input.name.clone(),
                    partition,
                    offset,
                }));
            }
        }
        Ok(ListFunctionVersionsResponse { versions })
    }

    pub async fn get_function_module(&self, request: GetFunctionModuleRequest) -> Result<GetFunctionModuleResponse> {
        let module = self.catalog_confirmed().await?.function(&request.name)?.module.clone().unwrap_or_default();
        let module_sha256 = hex::encode(&module.sha256);
        Ok(GetFunctionModuleResponse { bytes: self.modules.read_chunk(module, request.part).await?, module_sha256 })
    }

    pub async fn compile_here(&self, CompileRequest { wasm }: CompileRequest) -> Result<Nothing> {
        self.modules.admit(wasm).await.map(|_| Nothing {})
    }

    pub async fn list_functions(&self, _: ListFunctionsRequest) -> Result<ListFunctionsResponse> {
        let catalog = self.catalog_confirmed().await?;
        let mut functions: Vec<_> = catalog.functions.values().map(|function| describe(function)).collect();
        functions.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(ListFunctionsResponse { functions })
    }

    pub async fn describe_function(&self, request: DescribeFunctionRequest) -> Result<DescribeFunctionResponse> {
        Ok(DescribeFunctionResponse {
            function: Some(describe(self.catalog_confirmed().await?.function(&request.name)?)),
        })
    }

    pub async fn pause_function(&self, deed: &Deed, request: PauseFunctionRequest) -> Result<PauseFunctionResponse> {
        self.revise(deed, Kind::PauseFunction(request)).await.map(|_| PauseFunctionResponse {})
    }

    pub async fn resume_function(&self, deed: &Deed, request: ResumeFunctionRequest) -> Result<ResumeFunctionResponse> {
        self.revise(deed, Kind::ResumeFunction(request)).await.map(|_| ResumeFunctionResponse {})
    }

    pub async fn delete_function(&self, deed: &Deed, request: DeleteFunctionRequest) -> Result<DeleteFunctionResponse> {
        self.command(deed, Kind::DeleteFunction(request)).await.map(|_| DeleteFunctionResponse {})
    }

    /// Carries out a command that makes a new revision of a function, and waits until every task has committed to it.
    pub(super) async fn revise(&self, deed: &Deed, command: Kind) -> Result<FunctionRecord> {
        let function = self.command(deed, command).await?.functions.pop().unwrap_or_default();
        self.await_adoption(&function).await.map(|()| function)
    }

    /// Returns a warning for each that is late.
    pub(super) async fn await_adoptions(&self, functions: &[FunctionRecord]) -> Vec<String> {
        let mut warnings = Vec::new();
        for function in functions {
            warnings.extend(
                self.await_adoption(function).await.err().map(|error| format!("function {}: {error}", function.name)),
            );
        }
        warnings
    }

    pub(super) async fn await_adoption(&self, function: &FunctionRecord) -> Result<()> {
        let adopted =
            |task: &Inspection| task.progress.as_ref().is_some_and(|progress| progress.revision >= function.revision);
        let adoption = async {
            while !self.inspect(&function.tasks).await.is_ok_and(|tasks| tasks.iter().all(adopted)) {
                sleep(POLL_INTERVAL).await;
                let catalog = self.catalog();
                if function.id < catalog.cluster.id_next && !catalog.functions.contains_key(&function.id) {
                    return Err(Error::new(Reason::NotFound, "the function was deleted meanwhile"));
                }
            }
            Ok(())
        };
        let late = "the change is recorded, but not every task has acted on it yet: see `cauce group describe`";
        timeout(ADOPTION_TIME_MAX, adoption).await.map_err(|_| Error::new(Reason::TimedOut, late))?
    }
}

pub(super) fn describe(function: &FunctionRecord) -> Function {
    let names = |bindings: &[Binding]| bindings.iter().map(|bound| (bound.name.clone(), bound.alias.clone())).unzip();
    let ((outputs, output_names), (tables, table_names)) = (names(&function.outputs), names(&function.tables));
    Function {
        id: function.id,
        name: function.name.clone(),
        version: function.version,
        module_sha256: function.module.as_ref().map(|module| hex::encode(&module.sha256)).unwrap_or_default(),
        inputs: function.inputs.iter().map(|input| input.name.clone()).collect(),
        input_names: function.inputs.iter().map(|input| input.alias.clone()).collect(),
        outputs,
        output_names,
        tables,
        table_names,
        settings: function.settings.clone(),
        memory_bytes_max: function.memory_bytes_max,
        record_ms_max: function.record_ms_max,
        tasks: function.tasks.len() as u32,
        paused: function.paused.clone(),
        retries: Some(Retries::of(function.retries).into()),
        hold: function.hold,
        held_max: function.held_max,
        dead_letter_run_max: function.dead_letter_run_max,
        order: function.order,
        lateness_ms: function.lateness_ms,
        idle_ms: function.idle_ms,
        sorted_bytes_max: function.sorted_bytes_max,
        state_bytes_max: function.state_bytes_max,
        output_bytes_max: function.output_bytes_max,
        log_bytes_max: function.log_bytes_max,
        compression: function.compression.clone(),
        state_version: function.state_version,
        deployed_at: function.deployed_at,
        owner: function.owner.clone(),
        lineage: function.lineage,
        has_shadow: function.shadow.is_some(),
        restores: Some(function.restores).filter(|&version| version > 0),
    }
}
