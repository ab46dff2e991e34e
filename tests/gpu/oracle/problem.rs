//! What one checked call consists of.

use cutlass_rs::config::{DataType, Signature};
use cutlass_rs::{Activation, Operand, Shape, Traversal};
use cutlass_rs_support::checkpoints::RandomCheckpoint;

#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub shape: Shape,
    /// Elements added to every leading dimension and batch stride, or pairs of one-byte elements.
    pub padding: usize,
    /// Whether lines keep their exact length. Otherwise they are rounded up to 16 bytes or more.
    pub packed: bool,
    /// The operand that starts one element past an aligned address.
    pub skewed: Option<Operand>,
    /// Whether those two also apply to one-byte inputs, which are otherwise aligned.
    pub any_bytes: bool,
    /// The input that is one matrix for the whole batch.
    pub broadcast: Option<Operand>,
    pub source: Source,
    pub traversal: Traversal,
    pub values: Values,
    pub fusion: Fusion,
    /// Whether A, and whether B, has one scale in place of one for each row.
    pub per_tensor: [bool; 2],
    /// Whether scaled inputs lie in plain buffers, if their format can. Otherwise they are uploaded
    /// from checkpoints, and a gated weight is interleaved from two.
    pub borrowed: bool,
    /// Whether a gated D may end within a run. Otherwise N is rounded up to whole ones.
    pub any_width: bool,
    /// Whether narrow weights have act-order, if their format can.
    pub act_order: bool,
}

impl Problem {
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            padding: 0,
            packed: false,
            skewed: None,
            any_bytes: false,
            broadcast: None,
            source: Source::Separate,
            traversal: Traversal::AUTO,
            values: Values::Integers,
            fusion: Fusion::NONE,
            per_tensor: [false; 2],
            borrowed: false,
            any_width: false,
            act_order: false,
        }
    }

    /// The columns of B, or of each expert's part of it.
    pub fn channels(&self, signature: Signature) -> usize {
        self.shape.n.next_multiple_of(if signature.gated { 16 } else { 1 })
    }

    /// The nearest problem that these types can pose.
    pub fn suited_to(mut self, signature: Signature) -> Self {
        let Shape { n, k, batch, .. } = &mut self.shape;
        if signature.gated {
            *n = n.next_multiple_of(if self.any_width { 2 } else { 16 });
        }
        if signature.d == DataType::E2m1 {
            *n = n.next_multiple_of(16 * signature.columns_per_output() as usize);
            // Each group's scale is checked against its exact sums.
            self.values = Values::Integers;
            self.fusion.swiglu_limit = None;
            let is_rectified = signature.gated || self.fusion.activation.is_some();
            self.fusion.activation = is_rectified.then_some(Activation::Relu);
        }
        *k = k.next_multiple_of(8u32.div_ceil(signature.a.bits().min(signature.b.bits())) as usize);
        if signature.scaling.group().is_some() {
            *batch = 1;
        }
        if signature.gated && signature.source {
            *batch = 1;
            self.source =
                if self.source == Source::InPlace { Source::Separate } else { self.source };
        }
        if let Some(packing) = signature.packing {
            *k = RandomCheckpoint::depth(packing, *k);
            self.broadcast = Some(Operand::B);
        }
        // A checkpoint is one matrix.
        self.borrowed |= *batch != 1;
        if signature.d == DataType::I32 {
            self.fusion = Fusion::NONE;
        }
        if signature.d.bits() != 8 {
            self.fusion.output_scale = None;
        }
        self
    }
}

/// Where C comes from, if the kernel has one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Separate,
    InPlace,
    /// All NaN, with a beta of zero.
    Ignored,
}

/// What the inputs hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Values {
    /// From -3 to 3. Their sums are exact, even in the 14 bits that Hopper keeps for FP8.
    Integers,
    /// Normally distributed, so that sums round.
    Normal,
    /// Most rows of A are zeros but for one NaN, infinity, largest number or subnormal. B is -1, 0
    /// or 1, so that sums are exact.
    Extremes,
}

/// What a call does to its sums, besides multiplying by alpha and adding C.
#[derive(Clone, Copy, Debug)]
pub struct Fusion {
    /// The type of its elements.
    pub bias: Option<DataType>,
    /// `None` leaves the usual one.
    pub activation: Option<Activation>,
    /// If the product is gated, the clamped SwiGLU then takes the activation's place.
    pub swiglu_limit: Option<f32>,
    pub device_alpha: bool,
    /// For an FP8 output. It is a power of two.
    pub output_scale: Option<f32>,
}

impl Fusion {
    pub const ACTIVATIONS: [Activation; 5] = {
        use Activation::*;
        [Identity, Relu, Gelu, GeluTanh, Silu]
    };

    /// Only what keeps most of an FP8 output from saturating.
    pub const NONE: Self = Self {
        bias: None,
        activation: None,
        swiglu_limit: None,
        device_alpha: false,
        output_scale: Some(64.0),
    };

    /// All that leaves an integer problem exact.
    pub const EXACT: Self = Self {
        bias: Some(DataType::Bf16),
        activation: Some(Activation::Relu),
        device_alpha: true,
        ..Self::NONE
    };

    /// Short sums lie on both sides of its limit.
    pub const CLAMPED: Self = Self { swiglu_limit: Some(1.5), ..Self::EXACT };

    /// Consecutive numbers go through every activation and every type of bias.
    pub fn numbered(number: usize) -> Self {
        let biases = [DataType::F16, DataType::Bf16, DataType::F32, DataType::F64];
        Self {
            bias: Some(biases[number % biases.len()]),
            activation: Some(Self::ACTIVATIONS[number % Self::ACTIVATIONS.len()]),
            ..Self::EXACT
        }
    }
}
