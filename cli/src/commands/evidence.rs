//! `cauce dlq verify` and `cauce audit verify --evidence`

use anyhow::{Result, ensure};
use cauce_client::{Client, v1::VerifyEvidenceRequest};
use serde_json::json;

use crate::output::{Output, counted, inert};

/// A chain that is gone altogether would otherwise fill the memory.
const PROBLEMS_MAX: usize = 1000;

/// An empty `group` stands for the audit trail.
pub async fn verify(client: &Client, group: &str, out: Output) -> Result<()> {
    let ask = |from| client.verify_evidence(VerifyEvidenceRequest { group: group.to_owned(), from });
    let mut all = ask(None).await?;
    while let Some(from) = all.next.take().filter(|_| all.problems.len() < PROBLEMS_MAX) {
        let more = ask(Some(from)).await?;
        (all.objects, all.records, all.next) = (all.objects + more.objects, all.records + more.records, more.next);
        all.problems.extend(more.problems);
    }
    let (head, problems) = (hex::encode(&all.head), Vec::from_iter(all.problems.iter().map(|problem| inert(problem))));
    let (objects, records) = (counted(all.objects, "object"), counted(all.records, "record"));
    let pending =
        if all.pending > 0 { format!(" {} more have yet to be drained.", all.pending) } else { String::new() };
    out.show_if_read(
        &json!({"objects": all.objects, "records": all.records, "pending": all.pending, "head": head, "problems": problems}),
        match problems.is_empty() {
            true => format!("The chain is whole: {objects} with {records}.{pending}\n{head}"),
            false => problems.join("\n"),
        },
    )?;
    ensure!(problems.is_empty(), "the evidence is not whole: {}", problems[0]);
    Ok(())
}
