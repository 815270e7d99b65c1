//! The keys and values with which the metadata is changed.

use super::*;

pub fn put_cluster(cluster: &ClusterRecord) -> Change {
    (key(CLUSTER, &[]), Some(cluster.encode_to_vec().into()))
}

pub fn put_topic(topic: &TopicRecord) -> Change {
    (key(TOPIC, &[&topic.id.to_be_bytes()]), Some(topic.encode_to_vec().into()))
}

pub fn delete_topic(id: u64) -> Change {
    (key(TOPIC, &[&id.to_be_bytes()]), None)
}

pub fn put_function(function: &FunctionRecord) -> Change {
    (key(FUNCTION, &[&function.id.to_be_bytes()]), Some(function.encode_to_vec().into()))
}

pub fn delete_function(id: u64) -> Change {
    (key(FUNCTION, &[&id.to_be_bytes()]), None)
}

pub fn put_version(function: &FunctionRecord) -> Change {
    (version_key(function.id, function.version), Some(function.encode_to_vec().into()))
}

pub fn version_key(function: u64, version: u64) -> Bytes {
    key(VERSION, &[&function.to_be_bytes(), &version.to_be_bytes()])
}

pub fn put_group(group: &GroupRecord) -> Change {
    (key(GROUP, &[&group.id.to_be_bytes()]), Some(group.encode_to_vec().into()))
}

pub fn delete_group(id: u64) -> Change {
    (key(GROUP, &[&id.to_be_bytes()]), None)
}

/// One without any limit is deleted.
pub fn put_quota(quota: &QuotaRecord) -> Change {
    (
        key(QUOTA, &[quota.name.as_bytes()]),
        quota.produce_rate.or(quota.fetch_rate).map(|_| quota.encode_to_vec().into()),
    )
}

pub fn put_user(user: &UserRecord) -> Change {
    (key(USER, &[user.name.as_bytes()]), Some(user.encode_to_vec().into()))
}

pub fn delete_user(name: &str) -> Change {
    (key(USER, &[name.as_bytes()]), None)
}

pub fn put_trust(trust: &TrustRecord) -> Change {
    (key(TRUST, &[]), Some(trust.encode_to_vec().into()))
}

pub fn put_schema(schema: &SchemaRecord) -> Change {
    (delete_schema(schema.id).0, Some(schema.encode_to_vec().into()))
}

pub fn delete_schema(id: u32) -> Change {
    (key(SCHEMA, &[&u64::from(id).to_be_bytes()]), None)
}

/// One without a version or a setting is deleted.
pub fn put_subject(subject: &SchemaSubject) -> Change {
    let is_empty = subject.versions.is_empty() && subject.compatibility == 0;
    (key(SUBJECT, &[subject.name.as_bytes()]), (!is_empty).then(|| subject.encode_to_vec().into()))
}

pub fn put_chain(chain: &ChainRecord) -> Change {
    (key(CHAIN, &[&chain.id.to_be_bytes()]), Some(chain.encode_to_vec().into()))
}

pub fn is_chain(key: &[u8]) -> bool {
    key.first() == Some(&CHAIN)
}

/// Links an entry to the chain, whose end the cluster's record holds.
pub fn append_audit(cluster: &mut ClusterRecord, mut entry: AuditEntry) -> Change {
    entry.sequence = cluster.audit_last + 1;
    entry.hash = sha256(&entry.preimage(&cluster.audit_hash));
    (cluster.audit_last, cluster.audit_hash) = (entry.sequence, entry.hash.clone());
    (audit_key(entry.sequence), Some(entry.encode_to_vec().into()))
}

pub fn audit_key(sequence: u64) -> Bytes {
    key(AUDIT, &[&sequence.to_be_bytes()])
}

pub fn put_module(module: &ModuleRef) -> Change {
    (key(MODULE, &[&module.sha256]), Some(module.encode_to_vec().into()))
}

pub fn module_chunk_keys(module: &ModuleRef) -> impl Iterator<Item = Bytes> {
    (0..module.chunks).map(|number| key(MODULE_CHUNK, &[&module.sha256, &number.to_be_bytes()]))
}

pub fn delete_module(module: &ModuleRef) -> impl Iterator<Item = Change> {
    module_chunk_keys(module).chain([key(MODULE, &[&module.sha256])]).map(|key| (key, None))
}
