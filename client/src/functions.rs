//! Managing functions, and looking at their state and logs.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};

use crate::{
    Client, Compression, Error, Reason, Result, Retries,
    client::call,
    groups::milliseconds,
    limits::MODULE_BYTES_MAX,
    v1::{functions_client::FunctionsClient, lineage_client::LineageClient, state_client::StateClient, *},
};

/// A function to create or upgrade. An upgrade keeps what is not set.
#[derive(Clone, Debug)]
pub struct Deployment(DeployFunctionRequest);

impl Deployment {
    pub fn new(name: impl Into<String>) -> Self {
        Self(DeployFunctionRequest { name: name.into(), ..Default::default() })
    }

    /// With the topics, settings and options of one that is deployed, but without its module.
    pub fn like(function: &Function) -> Self {
        let bound = |names: &[String], topics: &[String]| {
            names.iter().zip(topics).map(|(name, topic)| format!("{name}={topic}")).collect()
        };
        Self(DeployFunctionRequest {
            name: function.name.clone(),
            inputs: bound(&function.input_names, &function.inputs),
            outputs: bound(&function.output_names, &function.outputs),
            tables: bound(&function.table_names, &function.tables),
            settings: function.settings.clone(),
            memory_bytes_max: Some(function.memory_bytes_max),
            record_ms_max: Some(function.record_ms_max),
            retries: function.retries,
            hold: function.hold,
            held_max: Some(function.held_max),
            dead_letter_run_max: Some(function.dead_letter_run_max),
            order: function.order,
            lateness_ms: Some(function.lateness_ms),
            idle_ms: Some(function.idle_ms),
            sorted_bytes_max: Some(function.sorted_bytes_max),
            state_bytes_max: Some(function.state_bytes_max),
            output_bytes_max: Some(function.output_bytes_max),
            log_bytes_max: Some(function.log_bytes_max),
            compression: Some(function.compression.clone()),
            lineage: Some(function.lineage),
            ..Default::default()
        })
    }

    /// The contents of a `.wasm` file.
    pub fn module(mut self, wasm: impl Into<Bytes>) -> Self {
        self.0.module = wasm.into();
        self
    }

    /// `TOPIC`, or `NAME=TOPIC` if the function's code calls it something else. Call it for each.
    pub fn input(mut self, topic: impl Into<String>) -> Self {
        self.0.inputs.push(topic.into());
        self
    }

    /// Likewise. The first gets the records for which the code names no output.
    pub fn output(mut self, topic: impl Into<String>) -> Self {
        self.0.outputs.push(topic.into());
        self
    }

    /// Likewise for a lookup table, whose topic is compacted.
    pub fn table(mut self, topic: impl Into<String>) -> Self {
        self.0.tables.push(topic.into());
        self
    }

    /// Removes the tables that it has.
    pub fn clear_tables(mut self, clear: bool) -> Self {
        self.0.clear_tables = clear;
        self
    }

    /// Where a new function begins. Default: the earliest record.
    pub fn from(mut self, edge: Edge) -> Self {
        self.0.from = edge.into();
        self
    }

    pub fn set(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.settings.insert(name.into(), value.into());
        self
    }

    pub fn unset(mut self, name: impl Into<String>) -> Self {
        self.0.unset.push(name.into());
        self
    }

    /// For each task. Default: 64 MiB.
    pub fn memory_bytes_max(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.0.memory_bytes_max = bytes.into();
        self
    }

    /// Processor time for one record. Default: 1 s.
    pub fn record_time_max(mut self, time: impl Into<Option<Duration>>) -> Self {
        self.0.record_ms_max = time.into().map(milliseconds);
        self
    }

    /// For the outputs of one record or timer. Default: 4 MiB.
    pub fn output_bytes_max(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.0.output_bytes_max = bytes.into();
        self
    }

    /// For each task, tables included. Default: 16 GiB.
    pub fn state_bytes_max(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.0.state_bytes_max = bytes.into();
        self
    }

    /// What each task keeps. Default: 64 KiB.
    pub fn log_bytes_max(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.0.log_bytes_max = bytes.into();
        self
    }

    /// Of its outputs. Default: none.
    pub fn compression(mut self, compression: impl Into<Option<Compression>>) -> Self {
        self.0.compression = compression.into().map(|codec| codec.to_string());
        self
    }

    /// Default: as they arrive.
    pub fn order(mut self, order: RecordOrder) -> Self {
        self.0.order = order.into();
        self
    }

    /// How much each task may hold while it sorts records by event time. Default: 256 MiB.
    pub fn sorted_bytes_max(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.0.sorted_bytes_max = bytes.into();
        self
    }

    /// How far the watermark stays behind the latest timestamp that a client has written. Default: 5 s.
    pub fn lateness(mut self, time: impl Into<Option<Duration>>) -> Self {
        self.0.lateness_ms = time.into().map(|time| time.as_millis().min(u64::MAX.into()) as u64);
        self
    }

    /// How long a silent input holds the watermark back, or zero for ever. Default: 10 s.
    pub fn idle(mut self, time: impl Into<Option<Duration>>) -> Self {
        self.0.idle_ms = time.into().map(|time| time.as_millis().min(u64::MAX.into()) as u64);
        self
    }

    pub fn retries(mut self, retries: Retries) -> Self {
        self.0.retries = Some(retries.0);
        self
    }

    /// What waits while a record is retried. Default: its partition.
    pub fn hold(mut self, hold: Hold) -> Self {
        self.0.hold = hold.into();
        self
    }

    /// How many records each task may hold back by key. Default: 10,000.
    pub fn held_max(mut self, records: impl Into<Option<u32>>) -> Self {
        self.0.held_max = records.into();
        self
    }

    /// How many dead letters in a row on one task pause the function, or 0 for never. Default: 100.
    pub fn dead_letter_run_max(mut self, letters: impl Into<Option<u32>>) -> Self {
        self.0.dead_letter_run_max = letters.into();
        self
    }

    /// Whether its outputs say what caused them, for [`Client::explain`]. Default: no.
    pub fn lineage(mut self, lineage: impl Into<Option<bool>>) -> Self {
        self.0.lineage = lineage.into();
        self
    }

    fn checked(self) -> Result<DeployFunctionRequest> {
        let size = self.0.module.len();
        if size > MODULE_BYTES_MAX {
            let message =
                format!("a module of {size} bytes is over the limit of {MODULE_BYTES_MAX}: build it with --release");
            return Err(Error::new(Reason::TooLarge, message));
        }
        Ok(self.0)
    }
}

impl From<Deployment> for DeployFunctionRequest {
    fn from(deployment: Deployment) -> Self {
        deployment.0
    }
}

/// The gRPC API's own documentation says what each of these does and returns.
impl Client {
    pub async fn deploy_function(&self, deployment: Deployment) -> Result<Function> {
        Ok(call!(self, Always, FunctionsClient.deploy_function(deployment.checked()?))?.function.unwrap_or_default())
    }

    pub async fn deploy_shadow(&self, deployment: Deployment) -> Result<Shadow> {
        call!(
            self,
            Always,
            FunctionsClient.deploy_shadow(DeployShadowRequest { deployment: Some(deployment.checked()?) })
        )
    }

    pub async fn diff_shadow(&self, name: &str) -> Result<Shadow> {
        call!(self, Always, FunctionsClient.diff_shadow(DiffShadowRequest { name: name.into() }))
    }

    pub async fn promote_shadow(&self, name: &str, force: bool) -> Result<Function> {
        let request = PromoteShadowRequest { name: name.into(), force };
        Ok(call!(self, IfUnchanged, FunctionsClient.promote_shadow(request))?.function.unwrap_or_default())
    }

    pub async fn drop_shadow(&self, name: &str) -> Result<()> {
        call!(self, IfUnchanged, FunctionsClient.drop_shadow(DropShadowRequest { name: name.into() })).map(drop)
    }

    pub async fn explain(&self, topic: &str, partition: u32, offset: u64) -> Result<ExplainResponse> {
        call!(self, Always, LineageClient.explain(ExplainRequest { topic: topic.into(), partition, offset }))
    }

    /// All of it. It fails if the function runs another by now.
    pub async fn function_module(&self, Function { name, module_sha256, .. }: &Function) -> Result<Vec<u8>> {
        let mut module = Vec::new();
        for part in 0.. {
            let read = call!(
                self,
                Always,
                FunctionsClient.get_function_module(GetFunctionModuleRequest { name: name.clone(), part })
            )?;
            if read.module_sha256 != *module_sha256 {
                return Err(Error::unavailable(format_args!("function {name} has just been upgraded: try again")));
            } else if read.bytes.is_empty() {
                break;
            }
            module.extend(read.bytes);
        }
        Ok(module)
    }

    pub async fn list_functions(&self) -> Result<Vec<Function>> {
        Ok(call!(self, Always, FunctionsClient.list_functions(ListFunctionsRequest {}))?.functions)
    }

    pub async fn describe_function(&self, name: &str) -> Result<Function> {
        Ok(call!(self, Always, FunctionsClient.describe_function(DescribeFunctionRequest { name: name.into() }))?
            .function
            .unwrap_or_default())
    }

    pub async fn pause_function(&self, name: &str) -> Result<()> {
        call!(self, Always, FunctionsClient.pause_function(PauseFunctionRequest { name: name.into() })).map(drop)
    }

    pub async fn resume_function(&self, name: &str) -> Result<()> {
        call!(self, Always, FunctionsClient.resume_function(ResumeFunctionRequest { name: name.into() })).map(drop)
    }

    pub async fn delete_function(&self, name: &str) -> Result<()> {
        call!(self, IfUnchanged, FunctionsClient.delete_function(DeleteFunctionRequest { name: name.into() })).map(drop)
    }

    pub async fn function_versions(&self, name: &str) -> Result<Vec<FunctionVersion>> {
        Ok(call!(
            self,
            Always,
            FunctionsClient.list_function_versions(ListFunctionVersionsRequest { name: name.into() })
        )?
        .versions)
    }

    /// Without a version it goes to the one before the present.
    pub async fn roll_back_function(&self, name: &str, version: Option<u64>) -> Result<Function> {
        let request = RollBackFunctionRequest { name: name.into(), version };
        Ok(call!(self, IfUnchanged, FunctionsClient.roll_back_function(request))?.function.unwrap_or_default())
    }

    /// `cursor` is from the last response, or empty.
    pub async fn function_logs(&self, name: &str, cursor: Bytes) -> Result<GetFunctionLogsResponse> {
        call!(self, Always, FunctionsClient.get_function_logs(GetFunctionLogsRequest { name: name.into(), cursor }))
    }

    /// It fetches a page at a time.
    pub fn get_state(&self, request: GetStateRequest) -> impl Stream<Item = Result<StateItem>> + use<> {
        self.state_pages(move |client, page_token| {
            let request = GetStateRequest { page_token, ..request.clone() };
            async move { call!(client, Always, StateClient.get_state(request)) }
        })
    }

    /// Likewise.
    pub fn scan_state(&self, request: ScanStateRequest) -> impl Stream<Item = Result<StateItem>> + use<> {
        self.state_pages(move |client, page_token| {
            let request = ScanStateRequest { page_token, ..request.clone() };
            async move { call!(client, Always, StateClient.scan_state(request)) }
        })
    }

    fn state_pages<R: Fn(Client, Bytes) -> F, F: Future<Output = Result<StatePage>>>(
        &self,
        read: R,
    ) -> impl Stream<Item = Result<StateItem>> + use<R, F> {
        let client = self.clone();
        let pages = stream::try_unfold(Some(Bytes::new()), move |token| {
            let page = token.map(|token| read(client.clone(), token));
            async move {
                let Some(page) = page else { return Ok(None) };
                let StatePage { items, next_page_token } = page.await?;
                Ok::<_, Error>(Some((
                    stream::iter(items.into_iter().map(Ok)),
                    Some(next_page_token).filter(|token| !token.is_empty()),
                )))
            }
        });
        pages.try_flatten()
    }
}
