//! Extreme scales expand exactly, and real sizes are read to their ends.

use cutlass_rs_weights::{Gptq, Tensor, Weights};

use crate::layer::Layer;

/// Built by doubling or halving, because `powi` promises no precision.
fn two_to(power: i32) -> f64 {
    (0..power.abs()).fold(1.0, |value, _| if power < 0 { value / 2.0 } else { value * 2.0 })
}

fn first(layer: Layer) -> f64 {
    layer.read().unwrap().get(0, 0).unwrap()
}

#[test]
fn mx_scales_reach_past_f32() {
    let weight = |code, scale| {
        first(Layer::load("mxfp4").write("blocks", 0, &[code]).write("scales", 0, &[scale]))
    };
    assert_eq!(weight(0x1, 0), two_to(-128));
    assert_eq!(weight(0xf, 254), -6.0 * two_to(127));
}

#[test]
fn nvfp4_keeps_both_scales_at_their_ends() {
    let weight = |name, [codes, second]: [&str; 2], scale, tensor_scale: f32| {
        let layer = Layer::load(name).write(codes, 0, &[0x7]).write("weight_scale", 0, &[scale]);
        first(layer.write(second, 0, &tensor_scale.to_le_bytes()))
    };
    let (least, names) = (f32::from_bits(1), ["weight", "weight_scale_2"]);
    assert_eq!(weight("nvfp4_modelopt", names, 0x01, least), 6.0 * two_to(-9 - 149));
    assert_eq!(weight("nvfp4_modelopt", names, 0x7e, f32::MAX), 2688.0 * f64::from(f32::MAX));
    assert_eq!(weight("nvfp4_modelopt", names, 0x7e, 0.0), 0.0);
    let names = ["weight_packed", "weight_global_scale"];
    assert_eq!(weight("nvfp4_compressed_tensors", names, 0x7e, least), 2688.0 * two_to(149));
}

#[test]
fn integer_scales_may_be_subnormal_negative_or_the_largest() {
    // A code of 0 in a symmetric layer is −8 or −128.
    let weight = |name, scale: u16| {
        let layer = Layer::load(name).write("weight_packed", 0, &[0]);
        first(layer.write("weight_scale", 0, &scale.to_le_bytes()))
    };
    assert_eq!(weight("pack_int8_symmetric_row", 0x0001), -two_to(7 - 24));
    assert_eq!(weight("pack_int8_symmetric_row", 0xfbff), 128.0 * 65504.0);
    assert_eq!(weight("pack_int4_symmetric", 0x0001), -two_to(3 - 133));
    assert_eq!(weight("pack_int4_symmetric", 0x7f7f), -255.0 * two_to(3 + 120));
}

#[test]
fn a_tiny_minimum_survives_beside_a_huge_scale() {
    let layer = Layer::load("gguf_q5_k").write("blocks", 0, &[0xff; 176]);
    let weight = first(layer.write("blocks", 0, &[0xff, 0x7b, 0x01, 0x00]));
    assert_eq!(weight - 65504.0 * 63.0 * 31.0, -63.0 * two_to(-24));
}

#[test]
fn an_oblong_grid_of_fp8_blocks_takes_e8m0_scales() {
    let (ones, scales) = (vec![0x38; 129 * 257], [0, 126, 127, 128, 130, 254]);
    let weights = Weights::fp8(
        Tensor { name: "weight", dtype: "F8_E4M3", shape: &[129, 257], bytes: &ones },
        Tensor { name: "scale", dtype: "F8_E8M0", shape: &[2, 3], bytes: &scales },
    );
    let weights = weights.unwrap();
    let corners = [127, 128].map(|row| [127, 128, 256].map(|col| weights.get(row, col).unwrap()));
    assert_eq!(corners.as_flattened(), [-127, -1, 0, 1, 3, 127].map(two_to));
}

#[test]
fn a_last_group_may_be_partial() {
    for k in [2880usize, 7392] {
        let groups = k.div_ceil(128);
        let scales: Vec<_> = (1..=groups).flat_map(|scale| (scale as f32).to_le_bytes()).collect();
        let tensor = |dtype, shape, bytes| Tensor { name: "t", dtype, shape, bytes };
        let (codes, zeros) = (vec![0x33; k / 2], vec![0x01; 4 * groups]);
        let (packed, grouped) = ([k / 8, 1], [groups, 1]);
        let layer = Gptq {
            checkpoint_format: "gptq",
            bits: 4,
            group_size: 128,
            qweight: tensor("I32", &packed, &codes),
            qzeros: tensor("I32", &grouped, &zeros),
            scales: tensor("F32", &grouped, &scales),
            g_idx: None,
        };
        let expected = (0..k).map(|col| (col / 128 + 1) as f64).collect();
        assert_eq!(Weights::gptq(layer).unwrap().row(0), Some(expected));
    }
}
