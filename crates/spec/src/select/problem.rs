//! What a choice depends on.

use std::fmt;

use crate::family::Outputs;
use crate::{DataType, KernelSpec, Order, Signature};

/// The sizes of a product: `batch` times, an M×K matrix by a K×N one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Shape {
    /// Rows of A and D.
    pub m: usize,
    /// Columns of D, or twice as many if the product is gated. B has these and any padding.
    pub n: usize,
    /// Columns of A, and rows of B.
    pub k: usize,
    /// Matrices in D.
    pub batch: usize,
}

impl Shape {
    /// A single product.
    pub const fn new(m: usize, n: usize, k: usize) -> Self {
        Self { m, n, k, batch: 1 }
    }

    /// A batch of products of this size.
    pub const fn batched(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    /// M, N, K and the batch as the kernel's template sees them, and at least one of each.
    pub(crate) fn for_template(self, spec: &KernelSpec) -> [u64; 4] {
        let (m, n) = if spec.config().swapped { (self.n, self.m) } else { (self.m, self.n) };
        [m, n, self.k, self.batch].map(|extent| extent.max(1) as u64)
    }

    /// Whether D has no elements.
    pub const fn is_empty(self) -> bool {
        self.m == 0 || self.n == 0 || self.batch == 0
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let batch = if self.batch == 1 { String::new() } else { format!("x{}", self.batch) };
        f.pad(&format!("{}x{}x{}{batch}", self.m, self.n, self.k))
    }
}

/// The largest power of two, up to 16, that divides some numbers of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alignment {
    /// Of the addresses and strides of A and B. TMA needs no more.
    pub input_starts: u32,
    /// Of those, and of the lengths of their lines.
    pub inputs: u32,
    /// Of the addresses, strides and line lengths of C and D.
    pub output: u32,
}

impl Alignment {
    /// What every kernel takes.
    pub const FULL: Self = Self { input_starts: 16, inputs: 16, output: 16 };

    /// The alignment that all of these numbers have.
    pub fn of(bytes: impl IntoIterator<Item = u64>) -> u32 {
        1 << bytes.into_iter().fold(16, |bits, value| bits | value).trailing_zeros()
    }

    /// That of operands with no padding, each at the start of an allocation. Quantized ones have
    /// the padding between lines that they are allocated with.
    pub fn packed(signature: Signature, Shape { m, n, k, .. }: Shape) -> Self {
        let line = |order, rows: usize, cols: usize, element: DataType| {
            let length = if order == Order::RowMajor { cols } else { rows } as u64;
            length.wrapping_mul(element.bits().into()) / 8
        };
        // A gated B has whole runs of gates and of ups.
        let channels = if signature.gated { n.div_ceil(16).wrapping_mul(16) } else { n };
        let inputs = Self::of([
            line(signature.a_order, m, k, signature.a),
            line(signature.b_order, k, channels, signature.b),
        ]);
        let columns = n / signature.columns_per_output() as usize;
        Self {
            input_starts: if signature.has_quantized_a() { 16 } else { inputs },
            inputs,
            output: Self::of([line(signature.d_order, m, columns, signature.d)]),
        }
    }
}

/// One call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Problem {
    /// Its sizes.
    pub shape: Shape,
    /// How its operands lie.
    pub alignment: Alignment,
    /// Whether K may be split, which changes the order of the additions.
    pub may_split: bool,
    /// Whether every kernel that could be chosen, for any M, must round alike.
    pub same_rounding: bool,
}

impl Problem {
    /// A call that any suitable kernel may run.
    pub const fn new(shape: Shape, alignment: Alignment) -> Self {
        Self { shape, alignment, may_split: true, same_rounding: false }
    }

    /// Allows only plans that give a row of D the same bits whatever M is.
    pub const fn batch_invariant(mut self, signature: Signature) -> Self {
        // The alignment of an operand whose lines run along M comes and goes with M.
        if matches!(signature.a_order, Order::ColMajor) {
            (self.alignment.input_starts, self.alignment.inputs) =
                (signature.a.bytes(), signature.a.bytes());
        }
        if matches!(signature.d_order, Order::ColMajor) {
            self.alignment.output = signature.d.bytes();
        }
        Self { may_split: false, same_rounding: true, ..self }
    }

    /// The most ways in which `spec` could split K, each with a step of its own.
    pub(crate) fn most_splits(&self, spec: &KernelSpec) -> u32 {
        let steps = self.shape.k.div_ceil(spec.config().tile.k as usize);
        if self.may_split { steps.clamp(1, u32::MAX as usize) as u32 } else { 1 }
    }

    /// Whether `spec` can run this.
    pub fn suits(&self, spec: &KernelSpec) -> bool {
        let (config, aligned_output) = (spec.config(), self.alignment.output == 16);
        let features = spec.features();
        let loads =
            if features.uses_tma { self.alignment.input_starts } else { self.alignment.inputs };
        let has_source = spec.signature().stores_with_source();
        let rounds_alike = match features.invariant_for {
            Outputs::None => false,
            Outputs::Any => true,
            Outputs::Aligned => aligned_output || !has_source,
            Outputs::Misaligned => !aligned_output || !has_source,
        };
        loads >= config.load_bytes
            && (config.direct_store || aligned_output)
            && (rounds_alike || !self.same_rounding)
    }
}

/// What the cost model knows of a device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hardware {
    /// Streaming multiprocessors.
    pub sm_count: u32,
    /// The SMs' highest clock.
    pub megahertz: f32,
    /// The memory's peak rate.
    pub bytes_per_microsecond: f32,
    /// The size of L2.
    pub l2_bytes: f32,
}
