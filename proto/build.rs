use std::{env, error::Error, fs, path::PathBuf};

use protox::prost::Message;

const PUBLIC: [&str; 24] = [
    "cauce/v1/activity.proto",
    "cauce/v1/audit.proto",
    "cauce/v1/backups.proto",
    "cauce/v1/capacity.proto",
    "cauce/v1/certificates.proto",
    "cauce/v1/cluster.proto",
    "cauce/v1/consumers.proto",
    "cauce/v1/dead_letters.proto",
    "cauce/v1/errors.proto",
    "cauce/v1/evidence.proto",
    "cauce/v1/functions.proto",
    "cauce/v1/groups.proto",
    "cauce/v1/lineage.proto",
    "cauce/v1/log.proto",
    "cauce/v1/outputs.proto",
    "cauce/v1/queues.proto",
    "cauce/v1/quotas.proto",
    "cauce/v1/retries.proto",
    "cauce/v1/schemas.proto",
    "cauce/v1/search.proto",
    "cauce/v1/state.proto",
    "cauce/v1/topics.proto",
    "cauce/v1/users.proto",
    "cauce/v1/verdicts.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=cauce");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("public.bin"), protox::compile(PUBLIC, ["."])?.encode_to_vec())?;

    let all = protox::compile(PUBLIC.iter().chain(&["cauce/internal/v1/objects.proto"]), ["."])?;
    tonic_prost_build::configure()
        .codec_path("crate::codec::Codec")
        .bytes(".")
        .boxed(".cauce.internal.v1.Order.kind.reject")
        .boxed(".cauce.internal.v1.Order.kind.kafka")
        .boxed(".cauce.internal.v1.Receipt.kafka")
        .boxed(".cauce.internal.v1.Receipt.verdict")
        // A call or its answer is moved a few times and never kept, so a box would only add an allocation.
        .type_attribute("cauce.internal.v1.Request.kind", "#[allow(clippy::large_enum_variant)]")
        .type_attribute("cauce.internal.v1.Response.kind", "#[allow(clippy::large_enum_variant)]")
        .type_attribute("cauce.internal.v1.Command.kind", "#[allow(clippy::large_enum_variant)]")
        .type_attribute("cauce.internal.v1.BackupFrame.kind", "#[allow(clippy::large_enum_variant)]")
        .btree_map(".")
        .type_attribute("cauce.internal.v1.Writer.id", "#[derive(PartialOrd, Ord)]")
        .type_attribute("cauce.internal.v1.Origin", "#[derive(PartialOrd, Ord)]")
        .type_attribute("cauce.internal.v1.Slot", "#[derive(PartialOrd, Ord)]")
        .type_attribute("cauce.v1.Permission", "#[derive(PartialOrd, Ord)]")
        .compile_fds(all)?;
    Ok(())
}
