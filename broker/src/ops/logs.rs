//! What functions have printed.

use cauce_proto::{
    Error, Result,
    internal::{LogChunk, browse_request::What},
    v1::{GetFunctionLogsRequest, GetFunctionLogsResponse, LogLine},
};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};
use prost::Message;

use super::PAGES_AT_ONCE_MAX;
use crate::{broker::Broker, ledger::PAGE_BYTES};

impl Broker {
    /// A cursor is the serial of the next chunk for each task.
    pub async fn get_function_logs(&self, request: GetFunctionLogsRequest) -> Result<GetFunctionLogsResponse> {
        let function = self.catalog_confirmed().await?.function(&request.name)?.clone();
        let (serials, []) = request.cursor.as_chunks() else {
            return Err(Error::invalid("the cursor is not one that was given: begin again with none"));
        };
        let mut serials = Vec::from_iter(serials.iter().copied().map(u64::from_be_bytes));
        serials.resize(function.tasks.len(), 0);
        let (mut lines, mut bytes) = (Vec::new(), 0);
        // So that busy tasks cannot keep the same others from being read.
        let (count, first) = (serials.len(), fastrand::usize(..serials.len()));
        let places = Vec::from_iter((first..first + count).map(|at| ((at % count) as u32, serials[at % count])));
        let read = |(partition, from)| {
            self.browse(&function, partition, What::Logs(from)).map_ok(move |page| (partition, page.logs))
        };
        let mut pages = stream::iter(places).map(read).buffered(PAGES_AT_ONCE_MAX);
        'tasks: while let Some((partition, chunks)) = pages.try_next().await? {
            for (serial, LogChunk { time, version, lines: texts, dropped }) in chunks {
                let texts =
                    texts.into_iter().map(|text| (text, 0)).chain((dropped > 0).then(|| (String::new(), dropped)));
                for line in texts.map(|(text, dropped)| LogLine { time, partition, version, text, dropped }) {
                    bytes += line.encoded_len();
                    lines.push(line);
                }
                serials[partition as usize] = serial + 1;
                if bytes >= PAGE_BYTES {
                    break 'tasks;
                }
            }
        }
        lines.sort_by_key(|line| line.time);
        let cursor = serials.into_iter().flat_map(u64::to_be_bytes).collect();
        Ok(GetFunctionLogsResponse { lines, cursor, has_more: bytes >= PAGE_BYTES })
    }
}
