//! Every kernel can be found by its name.

use std::fmt::Debug;

use cutlass_rs_spec::DataType::{Bf16, E2m1, E4m3, E5m2, F16, F32, I8, I32, Tf32};
use cutlass_rs_spec::Order::{ColMajor, RowMajor};
use cutlass_rs_spec::packing::Packing;
use cutlass_rs_spec::{
    KernelSpec, Named, NormSpec, Pass, RoutingSpec, Scaling, SetupSpec, Signature, Target,
    catalogue,
};

fn assert_found<K: Named + Debug>(spec: K) {
    assert_eq!(K::named(&spec.to_string()), Some(spec), "{spec}");
}

#[test]
fn every_kernel_of_a_catalogue_is_found_with_its_setup() {
    let fp8 = |scaling| Signature::new(E4m3, Bf16).with_scaling(scaling);
    let types = [
        Signature::new(Bf16, F32),
        Signature::new(F16, F16).with_orders(ColMajor, RowMajor, ColMajor),
        Signature::new(Tf32, F32).with_orders(RowMajor, RowMajor, RowMajor),
        Signature::new(I8, I32),
        Signature::new(E2m1, E2m1).with_scaling(Scaling::Nvfp4),
        fp8(Scaling::Rows).with_b(E5m2).with_fast_accumulation(true),
        fp8(Scaling::Blockwise),
        fp8(Scaling::Mx).with_b(E2m1),
    ];
    let narrow = Packing::all().map(|packing| Signature::new(F16, F16).with_packing(packing));
    let mut count = 0;
    for plain in types.into_iter().chain(narrow) {
        let grouped = plain.with_gating(true).with_grouping(true);
        for signature in [plain, plain.with_source(true), grouped] {
            for target in [Target::Sm89, Target::Sm90a, Target::Sm100a, Target::Sm120a] {
                for spec in catalogue::automatic(target, signature).unwrap_or_default() {
                    assert_found(spec);
                    assert_found(SetupSpec::of(&spec));
                    count += 1;
                }
            }
        }
    }
    assert!(count > 1000, "{count}");
}

#[test]
fn norms_and_routers_are_found() {
    RoutingSpec::all(F16).into_iter().for_each(assert_found);
    for quantized in [None, Some((E4m3, Pass::Groups))] {
        assert_found(NormSpec { element: Bf16, columns: NormSpec::COLUMNS[1], quantized });
    }
}

#[test]
fn a_name_with_more_or_less_finds_nothing() {
    let name = catalogue::REFERENCE[0].to_string();
    let illegal = name.replace("_c1x1", "_c0x1");
    for wrong in [&format!("{name}_custom_3d5f"), &name[..name.len() - 1], &illegal, "", "_rcr"] {
        assert_eq!(KernelSpec::named(wrong), None, "{wrong}");
    }
}
