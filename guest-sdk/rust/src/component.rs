//! The glue between a [`Function`](crate::Function) and the WIT world. Only [`export!`](crate::export) uses it.

/// Makes a [`Function`](crate::Function) the one that this module offers to brokers. Use it once.
#[macro_export]
macro_rules! export {
    ($function:ty) => {
        #[cfg(target_arch = "wasm32")]
        const _: () = {
            type Exported = $crate::component::Component<$function>;
    $crate::component::export_world!(Exported with_types_in $crate::component::bindings);
        };

        // Natively there is nothing to export, but the type is still checked and counts as used.
        #[cfg(not(target_arch = "wasm32"))]
        const _: fn($function) -> $crate::Harness<$function> = $crate::Harness::new;
    };
}

#[cfg(target_arch = "wasm32")]
pub use wasm::*;

// For measuring a function natively.
pub use crate::{batch::process, host::Names, memory::Memory};

#[cfg(target_arch = "wasm32")]
mod wasm {
    use std::{any::Any, cell::OnceCell, marker::PhantomData};

    pub use bindings::export_world;
    use bindings::{
        cauce::function::host,
        exports::cauce::function::handler::{Deployment, Guest, Manifest},
    };

    use crate::{
        Function, batch,
        host::{Host, Names, number_of},
        settings,
    };

    pub mod bindings {
        wit_bindgen::generate!({ path: "../wit", pub_export_macro: true, export_macro_name: "export_world" });
    }

    thread_local! {
        static FUNCTION: OnceCell<(Box<dyn Any>, Names)> = const { OnceCell::new() };
    }

    pub struct Component<F>(PhantomData<F>);

    impl<F: Function> Guest for Component<F> {
        fn configure(Deployment { settings, inputs, outputs, tables }: Deployment) -> Result<Manifest, String> {
            std::panic::set_hook(Box::new(|panic| host::explain_trap(&panic.to_string())));
            let settings: Vec<_> = settings.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
            let function: F = settings::parse(&settings)?;
            for (what, given, needed) in
                [("input", &inputs, F::INPUTS), ("output", &outputs, F::OUTPUTS), ("table", &tables, F::TABLES)]
            {
                needed.iter().try_for_each(|name| number_of(what, given, name).map(drop))?;
            }
            let configured = FUNCTION.with(|cell| cell.set((Box::new(function), Names { inputs, outputs, tables })));
            configured.map_err(|_| "it was configured twice".to_owned())?;
            Ok(Manifest { state_version: F::STATE_VERSION, state_version_min: F::STATE_VERSION_MIN })
        }

        fn process(batch: Vec<u8>) -> Vec<u8> {
            FUNCTION.with(|cell| {
                let (function, names) = cell.get().expect("the broker configures a guest first");
                batch::process::<F>(function.downcast_ref().expect("a module has one function"), names, &Broker, &batch)
            })
        }
    }

    struct Broker;

    impl Host for Broker {
        fn log(&self, line: &str) {
            host::log(line);
        }

        fn enter(&self, slot: u32, timestamp: i64, offset: u64) {
            if cfg!(target_os = "wasi") {
                host::enter(slot, timestamp, offset);
            }
        }

        fn get(&self, slot: u32, name: &[u8]) -> Option<Vec<u8>> {
            host::get(slot, name)
        }

        fn put(&self, slot: u32, name: &[u8], value: Option<&[u8]>) {
            host::put(slot, name, value);
        }

        fn scan(&self, slot: u32, start: &[u8], end: &[u8], limit: u32) -> Vec<(Vec<u8>, Vec<u8>)> {
            host::scan(slot, start, end, limit)
        }

        fn look_up(&self, table: u32, key: &[u8]) -> Option<Vec<u8>> {
            host::look_up(table, key)
        }
    }
}
