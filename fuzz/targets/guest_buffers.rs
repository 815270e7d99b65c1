//! The buffers that cross the WebAssembly boundary: whatever is read can be written again, and read the same.
#![no_main]

use cauce_abi::{batch, effects};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let rewrite_batch = |bytes: &[u8]| {
        let mut written = Vec::new();
        for item in batch::read(bytes).map_while(Result::ok) {
            match item {
                batch::Item::Key(key) => key.write(&mut written),
                batch::Item::Event(event) => event.write(&mut written),
            }
        }
        written
    };
    let rewrite_effects = |bytes: &[u8]| {
        let mut written = Vec::new();
        for item in effects::read(bytes).map_while(Result::ok) {
            match item {
                effects::Item::Output(output) => output.write(&mut written),
                effects::Item::State(state) => state.write(&mut written),
                effects::Item::Failure(failure) => failure.write(&mut written),
                effects::Item::Timer(timer) => timer.write(&mut written),
                effects::Item::Stop(stop) => stop.write(&mut written),
            }
        }
        written
    };
    assert_eq!(rewrite_batch(&rewrite_batch(bytes)), rewrite_batch(bytes));
    assert_eq!(rewrite_effects(&rewrite_effects(bytes)), rewrite_effects(bytes));
});
