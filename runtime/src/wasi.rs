//! WASI 0.2 with nothing behind it, for guests whose language needs it to start.
//!
//! No call here reaches the machine, or waits. Each import is answered by its name and type, so any 0.2 release will link.

use bytes::Bytes;
use wasmtime::{
    StoreContextMut,
    component::{
        Component, Linker, Resource, ResourceType, Type, Val,
        types::{ComponentFunc, ComponentItem},
    },
};

use crate::{Fault, Key, host::Guest};

const HANDLES_MAX: usize = 1000;
/// The most that is written, or that is drawn at random, in one call.
const CHUNK_BYTES_MAX: u64 = 64 << 10;

#[derive(Default)]
pub(crate) struct Wasi {
    key: Key,
    timestamp: i64,
    offset: u64,
    /// Seeded from those when it is first needed.
    random: Option<fastrand::Rng>,
    handles: usize,
}

impl Wasi {
    pub fn enter(&mut self, key: Key, timestamp: i64, offset: u64) {
        *self = Self { key, timestamp, offset, random: None, handles: self.handles };
    }

    fn random(&mut self) -> &mut fastrand::Rng {
        let key = self.key.as_ref().map_or(&[][..], Bytes::as_ref);
        let event = || [&self.timestamp.to_le_bytes(), &self.offset.to_le_bytes(), key].concat();
        self.random.get_or_insert_with(|| fastrand::Rng::with_seed(crc_fast::crc64_nvme(&event())))
    }
}

/// Defines all that a component imports from WASI.
pub(crate) fn link(linker: &mut Linker<Guest>, component: &Component) -> wasmtime::Result<()> {
    let (engine, kind) = (component.engine(), component.component_type());
    for (import, item) in kind.imports(engine) {
        let interface = import.strip_prefix("wasi:").and_then(|name| name.split_once("@0.2."));
        let (Some((interface, _)), ComponentItem::ComponentInstance(instance)) = (interface, item.ty) else { continue };
        let mut linker = linker.instance(import)?;
        for (name, item) in instance.exports(engine) {
            let (interface, function) = (interface.to_owned(), name.to_owned());
            match item.ty {
                ComponentItem::Resource(_) => linker.resource(name, ResourceType::host::<()>(), |mut store, _| {
                    store.data_mut().wasi.handles -= 1;
                    Ok(())
                })?,
                ComponentItem::ComponentFunc(_) => {
                    linker.func_new(name, move |mut store, kind, arguments, results| {
                        if let (Some(answer), [result]) =
                            (answer(&mut store, (&interface, &function), &kind, arguments)?, results)
                        {
                            *result = answer;
                        }
                        arguments.iter().try_for_each(|argument| release(&mut store, argument))
                    })?
                }
                _ => {}
            }
        }
    }
    Ok(())
}

fn answer(
    store: &mut StoreContextMut<Guest>,
    (interface, function): (&str, &str),
    kind: &ComponentFunc,
    arguments: &[Val],
) -> wasmtime::Result<Option<Val>> {
    let Guest { wasi, logs, .. } = store.data_mut();
    let (milliseconds, method) = (wasi.timestamp.max(0) as u64, function.rsplit('.').next().unwrap_or(function));
    let datetime = |milliseconds: u64| {
        let nanoseconds = (milliseconds % 1000 * 1_000_000) as u32;
        Val::Record(vec![
            ("seconds".into(), Val::U64(milliseconds / 1000)),
            ("nanoseconds".into(), Val::U32(nanoseconds)),
        ])
    };
    let failure = |error| Val::Result(Err(Some(Box::new(error))));
    let (package, result) = (interface.split('/').next().unwrap_or(interface), kind.results().next());
    Ok(Some(match (package, method, arguments, result) {
        ("clocks", "now", _, Some(Type::U64)) => Val::U64(milliseconds.saturating_mul(1_000_000)),
        ("clocks", "now", ..) => datetime(milliseconds),
        ("clocks", "resolution", _, Some(Type::U64)) => Val::U64(1_000_000),
        ("clocks", "resolution", ..) => datetime(1),

        ("random", _, &[Val::U64(count @ ..=CHUNK_BYTES_MAX)], _) => {
            Val::List((0..count).map(|_| Val::U8(wasi.random().u8(..))).collect())
        }
        ("random", _, [], Some(Type::U64)) => Val::U64(wasi.random().u64(..)),
        // A hash map's seed lasts as long as its instance, so it must not depend on which event came first.
        ("random", "insecure-seed", ..) => Val::Tuple(vec![Val::U64(0); 2]),

        ("io", "check-write", ..) => Val::Result(Ok(Some(Val::U64(CHUNK_BYTES_MAX).into()))),
        ("io", "write" | "blocking-write-and-flush", [_, Val::List(bytes)], _) => {
            logs.write(bytes.iter().filter_map(|byte| if let Val::U8(byte) = byte { Some(*byte) } else { None }));
            Val::Result(Ok(None))
        }
        ("io", "flush" | "blocking-flush", ..) => Val::Result(Ok(None)),
        ("io", .., Some(Type::Result(_))) => failure(Val::Variant("closed".into(), None)),
        ("io", "poll", [Val::List(waits)], _) => Val::List((0..waits.len() as u32).map(Val::U32).collect()),
        ("io", "ready", ..) => Val::Bool(true),
        ("io", "block", ..) => return Ok(None),

        ("filesystem" | "sockets", .., Some(Type::Result(_))) => failure(Val::Enum("access-denied".into())),
        ("cli" | "filesystem", .., Some(Type::List(_))) => Val::List(Vec::new()),
        ("cli" | "filesystem", .., Some(Type::Option(_))) => Val::Option(None),
        ("cli" | "clocks" | "io" | "sockets", .., Some(Type::Own(_))) if wasi.handles < HANDLES_MAX => {
            wasi.handles += 1;
            Val::Resource(Resource::<()>::new_own(0).try_into_resource_any(store)?)
        }
        _ => return Err(Fault::Trap(format!("the sandbox refused its call of wasi:{interface}#{function}")).into()),
    }))
}

/// A call must not end while it has a guest's handle.
fn release(store: &mut StoreContextMut<Guest>, argument: &Val) -> wasmtime::Result<()> {
    match argument {
        Val::Resource(handle) => handle.resource_drop(store),
        Val::List(items) => items.iter().try_for_each(|item| release(store, item)),
        _ => Ok(()),
    }
}
