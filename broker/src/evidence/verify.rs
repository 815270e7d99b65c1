//! Reads a chain backward, from the hash that the metadata has. So each link is judged by one that is known to be whole, and the one
//! that is wrong is the one that is named.

use bytes::Bytes;
use cauce_proto::{
    Error, Reason, Result,
    internal::ChainRecord,
    v1::{EvidenceCursor, VerifyEvidenceRequest, VerifyEvidenceResponse},
};

use super::{AUDIT, Vault, link::Header};
use crate::{broker::Broker, pki::sha256, pools::blocking};

const LINKS_PER_CALL: usize = 100;

impl Broker {
    pub async fn verify_evidence(
        &self,
        VerifyEvidenceRequest { group, from }: VerifyEvidenceRequest,
    ) -> Result<VerifyEvidenceResponse> {
        let no_vault = "the brokers keep no evidence: give each the same bucket as [evidence] in its config";
        let (vault, catalog) =
            (self.platform.vault.as_ref().ok_or(Error::invalid(no_vault))?, self.catalog_confirmed().await?);
        // The newest first.
        let chains = || catalog.chains.values().rev().map(|chain| &**chain).filter(|chain| chain.name == group);
        let end_of =
            |chain: &ChainRecord| EvidenceCursor { chain: chain.id, link: chain.links, sha256: chain.sha256.clone() };
        let mut response = VerifyEvidenceResponse { next: from, ..VerifyEvidenceResponse::default() };
        if response.next.is_none() {
            response.pending = match catalog.group(&group) {
                _ if group.is_empty() => {
                    catalog.cluster.audit_last + 1 - catalog.chains.get(&AUDIT).map_or(1, |it| it.next)
                }
                Ok(group) => self.count_undrained(&catalog, group).await?,
                Err(error) => chains().next().map(|_| 0).ok_or(error)?,
            };
            response.next = chains().next().map(end_of);
            response.head = response.next.as_ref().map(|end| end.sha256.clone()).unwrap_or_default();
            match vault.check_lock().await {
                Err(error) if !error.is_transient() => response.problems.push(error.to_string()),
                checked => checked?,
            }
        }
        let _turn = self.sampling.lock().await;
        for _ in 0..LINKS_PER_CALL {
            let Some(cursor) = response.next.take() else { break };
            let chain = chains()
                .find(|chain| chain.id == cursor.chain)
                .ok_or(Error::invalid("the cursor is of another chain"))?;
            let sha256 = verify(vault, vault.name(chain, cursor.link), cursor.sha256, &mut response).await?;
            response.next = match cursor.link {
                2.. => Some(EvidenceCursor { link: cursor.link - 1, sha256, ..cursor }),
                _ => chains().find(|earlier| earlier.id < chain.id).map(end_of),
            };
        }
        Ok(response)
    }
}

/// Returns the hash that the link before must have, or none if this one cannot be trusted to say.
async fn verify(vault: &Vault, name: String, wanted: Bytes, found: &mut VerifyEvidenceResponse) -> Result<Bytes> {
    let whole = match vault.get(name.clone()).await {
        Ok(link) => {
            blocking(move || Ok::<_, Error>(Header::of(&link).filter(|_| wanted.is_empty() || sha256(&link) == wanted)))
                .await?
        }
        Err(error) if error.reason() == Reason::NotFound => {
            found.problems.push(format!("{name} is missing"));
            return Ok(Bytes::new());
        }
        Err(error) if error.is_transient() => return Err(error),
        Err(_) => None,
    };
    let Some(header) = whole else {
        found.problems.push(format!("{name} has been altered"));
        return Ok(Bytes::new());
    };
    (found.objects, found.records) = (found.objects + 1, found.records.saturating_add(header.records));
    Ok(hex::decode(header.previous).unwrap_or_default().into())
}
