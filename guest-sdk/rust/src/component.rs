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

#[cfg(target_arch = "wasm32")]
mod wasm {
    use std::{any::Any, cell::OnceCell, marker::PhantomData};

    pub use bindings::export_world;
    use bindings::{cauce::function::host, exports::cauce::function::handler::Guest};

    use crate::{Function, batch, settings};

    pub mod bindings {
        wit_bindgen::generate!({ path: "../wit", pub_export_macro: true, export_macro_name: "export_world" });
    }

    thread_local! {
        static FUNCTION: OnceCell<Box<dyn Any>> = const { OnceCell::new() };
    }

    pub struct Component<F>(PhantomData<F>);

    impl<F: Function> Guest for Component<F> {
        fn configure(settings: Vec<(String, String)>) -> Result<(), String> {
            std::panic::set_hook(Box::new(|panic| host::explain_trap(&panic.to_string())));
            let settings: Vec<_> = settings.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
            let function: F = settings::parse(&settings)?;
            FUNCTION.with(|cell| cell.set(Box::new(function))).map_err(|_| "it was configured twice".to_owned())
        }

        fn process(batch: Vec<u8>) -> Vec<u8> {
            FUNCTION.with(|cell| {
                let function = cell.get().and_then(|function| function.downcast_ref::<F>());
                batch::process(function.expect("the broker configures a guest first"), &batch)
            })
        }
    }
}
