//! The guard pages that the other tests rely on are where they should be.

use pellucid::{Model, Options, Tensor};
use pellucid_tests::heap::{Side, guarded, rehoused};

use crate::limits::graph;

#[allow(unsafe_code)]
fn is_readable(byte: *const u8) -> bool {
    let (_reader, writer) = std::io::pipe().unwrap();
    // SAFETY: the kernel checks the address, and fails the call if it cannot be read.
    unsafe { libc::write(std::os::fd::AsRawFd::as_raw_fd(&writer), byte.cast(), 1) == 1 }
}

#[test]
fn inputs_and_results_of_odd_sizes_touch_a_guard_page() {
    let graph = graph(|graph, x| graph.op("Neg", [x]));
    for side in [Side::Front, Side::Back] {
        let (x, outputs) = guarded(side, || {
            let x = rehoused(&Tensor::vector(vec![1.0f32; 7]));
            let outputs = Model::new(&graph, &Options::new()).unwrap().run(&[("x", &x)]).unwrap();
            (x, outputs)
        });
        for bytes in [&x, outputs.get("y").unwrap()].map(|tensor| tensor.bytes().as_ptr_range()) {
            let [inside, outside] = match side {
                Side::Front => [bytes.start, bytes.start.wrapping_sub(1)],
                Side::Back => [bytes.end.wrapping_sub(1), bytes.end],
            };
            assert!(is_readable(inside) && !is_readable(outside), "{side:?}");
        }
    }
}
