//! Dividing kernels among the files that nvcc compiles side by side.

use cutlass_rs_spec::{Arch, Instantiation, Target};

/// The files of each family's kernels, when `slots` jobs could start at once.
///
/// Each file parses CUTLASS anew, so kernels share as few files as memory allows. Only those that take
/// longer than that parse are spread over the free slots. They come first, as they set the time.
pub(crate) fn divide<F, K: Instantiation>(
    families: &[(F, Vec<K>)],
    target: Target,
    slots: usize,
) -> Vec<(&F, &[K])> {
    // Six for sm100 take up to 10 GB to compile, which is more than a job is given.
    let most = if target.arch() == Arch::Sm100 { 3 } else { 6 };
    let (slow, quick): (Vec<_>, Vec<_>) =
        families.iter().partition(|(_, specs)| specs.iter().any(K::is_slow_to_compile));
    let share = slow.iter().map(|(_, specs)| specs.len()).sum::<usize>().div_ceil(slots.max(1));
    let mut files = Vec::new();
    for (families, most) in [(slow, share.min(most)), (quick, most)] {
        for (family, specs) in families {
            files.extend(split(specs, most).map(|file| (family, file)));
        }
    }
    files
}

/// The fewest files of `most` kernels. They are of even size, since the largest sets the time.
fn split<K>(mut specs: &[K], most: usize) -> impl Iterator<Item = &[K]> {
    let files = specs.len().div_ceil(most);
    (1..=files).rev().filter_map(move |left| specs.split_off(..specs.len().div_ceil(left)))
}

#[cfg(test)]
mod tests {
    use cutlass_rs_spec::{DataType, KernelSpec, Signature};

    use super::*;

    const QUICK: &str = "sm90_decode_64x16x256";
    const SLOW: &str = "sm90_pingpong_128x128x64";

    /// The kernels in each file, given the configuration and the size of each family.
    fn sizes(families: &[(&str, usize)], target: Target, slots: usize) -> Vec<usize> {
        let signature = Signature::new(DataType::F16, DataType::F16);
        let family = |&(config, count): &(&str, _)| {
            ((), vec![KernelSpec::expect(signature, config.parse().unwrap()); count])
        };
        let families = Vec::from_iter(families.iter().map(family));
        divide(&families, target, slots).iter().map(|(_, file)| file.len()).collect()
    }

    #[test]
    fn with_no_slot_to_spare_kernels_are_spread_evenly_over_the_fewest_files() {
        for slots in [0, 1] {
            assert_eq!(sizes(&[(SLOW, 6)], Target::Sm90a, slots), [6]);
            assert_eq!(sizes(&[(SLOW, 2), (SLOW, 7)], Target::Sm90a, slots), [2, 4, 3]);
            assert_eq!(sizes(&[(QUICK, 13)], Target::Sm90a, slots), [5, 4, 4]);
            assert_eq!(sizes(&[(QUICK, 4)], Target::Sm100a, slots), [2, 2]);
        }
    }

    #[test]
    fn slow_kernels_come_first_and_take_the_free_slots() {
        let families = [(QUICK, 5), (SLOW, 3), (SLOW, 1)];
        assert_eq!(sizes(&families, Target::Sm90a, 16), [1, 1, 1, 1, 5]);
        assert_eq!(sizes(&families, Target::Sm90a, 2), [2, 1, 1, 5]);
    }
}
