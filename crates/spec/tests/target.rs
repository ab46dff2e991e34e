//! Which target a device gets.

use cutlass_rs_spec::{ComputeCapability, Gpu, Target};

#[test]
fn a_device_gets_code_that_nvidia_promises_to_run_there() {
    for (major, minor, expected) in [
        (7, 5, None),
        (8, 0, Some("sm_80")),
        (8, 6, Some("sm_80")),
        (8, 7, Some("sm_87")),
        (8, 9, Some("sm_89")),
        (9, 0, Some("sm_90a")),
        (10, 1, None),
        (10, 3, Some("sm_103a")),
        (11, 0, Some("sm_110")),
        (12, 0, Some("sm_120a")),
        (12, 1, Some("sm_121a")),
        (12, 2, Some("sm_120")),
    ] {
        let target = Target::for_device(ComputeCapability { major, minor });
        assert_eq!(target.map(|target| target.to_string()).as_deref(), expected, "{major}.{minor}");
    }
}

#[test]
fn the_largest_block_of_a_target_fits_each_of_its_gpus() {
    for &gpu in Gpu::ALL {
        let block = gpu.target().abilities().shared_bytes;
        assert!(block <= gpu.shared_bytes_per_block(), "{gpu:?}");
    }
}
