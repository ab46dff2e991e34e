//! All the experts in two grouped products, with nothing read back to the host.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor};
use cutlass_rs::cudarc::driver::CudaContext;
use cutlass_rs::half::{bf16, f16};
use cutlass_rs::linear::{Format, GroupedLinear, WeightRef};
use cutlass_rs::{Gated, MatMut, MatRef, Plain, Router, Shape, SixteenBit};

use super::Routing;
use crate::cuda::{self, InCandle, Scalar, with_scalar};
use crate::kernels::{self, BuildOptions, Extents, Layer, LayerEpilogue, Need, Recipe};
use crate::load::{self, Part};
use crate::matrix::{ALIGNMENT, Matrix, Quantize};
use crate::memory;
use crate::rows::with_rows;

#[derive(Clone, Debug)]
pub struct Grouped {
    gate_up: Stack,
    down: Stack,
    _needs: [Need; 3],
}

/// One product's weights, for every expert.
#[derive(Clone, Debug)]
struct Stack {
    matrix: Matrix,
    format: Format,
    /// Each expert's.
    n: usize,
    k: usize,
}

impl Grouped {
    /// A part is one expert's matrix, or all of theirs. `None` if no kernel takes them.
    pub fn new([gates, ups, downs]: [&[Part<'_>]; 3]) -> Result<Option<Self>> {
        let Part { device, dtype, rows, cols, .. } = &gates[0];
        let (hidden, inner) = (cols.len(), rows.len());
        let has_bias = [gates, ups, downs].into_iter().flatten().any(|part| part.bias.is_some());
        if !device.is_cuda() || has_bias || !hidden.is_multiple_of(ALIGNMENT) {
            return Ok(None);
        }
        if !matches!(dtype, DType::BF16 | DType::F16) {
            return Ok(None);
        }
        let stack = |matrix: Option<Matrix>, n, k| {
            matrix.and_then(|matrix| Some(Stack { format: matrix.format()?, matrix, n, k }))
        };
        let Some(gate_up) = stack(load::interleave(gates, ups)?, 2 * inner, hidden) else {
            return Ok(None);
        };
        let Some(down) = stack(load::stack(downs)?, hidden, inner) else { return Ok(None) };
        Ok(Some(Self::of(gate_up, down, *dtype, device)))
    }

    fn of(gate_up: Stack, down: Stack, dtype: DType, device: &Device) -> Self {
        let needs = if dtype == DType::F16 { Self::needs::<f16> } else { Self::needs::<bf16> };
        Self { _needs: needs(device, &gate_up, &down), gate_up, down }
    }

    pub fn quantize(
        &self,
        how: Quantize,
        count: usize,
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        let round = |stack: &Stack, is_interleaved| -> Result<_> {
            let matrix = stack.matrix.quantize(how, count, is_interleaved)?;
            Ok(Stack { format: matrix.format().expect("it is quantized"), matrix, ..*stack })
        };
        Ok(Self::of(round(&self.gate_up, true)?, round(&self.down, false)?, dtype, device))
    }

    fn needs<T: SixteenBit>(device: &Device, gate_up: &Stack, down: &Stack) -> [Need; 3] {
        [
            kernels::need(device, &Routes::<T>(PhantomData), None),
            kernels::need(device, &gate_up.recipe::<T, Gated>(), gate_up.extents()),
            kernels::need(device, &down.recipe::<T, Plain>(), down.extents()),
        ]
    }

    pub fn forward(&self, x: &Tensor, logits: &Tensor, routing: Routing) -> Result<Tensor> {
        with_scalar!(x, "experts", T in [BF16 bf16, F16 f16] => {
            memory::output::<T>(x.shape(), x.device(), |y| {
                with_rows(x, ALIGNMENT, |tokens| with_rows(logits, 1, |logits| {
                    let y = MatMut::row_major(y, tokens.rows(), tokens.cols()).in_candle()?;
                    self.launch(tokens, logits, routing, y, x.device())
                }))
            })
        })
    }

    fn launch<T: Scalar + SixteenBit>(
        &self,
        x: MatRef<'_, T>,
        logits: MatRef<'_, T>,
        Routing { top_k, renormalize }: Routing,
        y: MatMut<'_, T>,
        device: &Device,
    ) -> Result<()> {
        let (Self { gate_up, down, .. }, stream) = (self, cuda::stream(device)?);
        let (rows, count, hidden, inner) = (x.rows() * top_k, logits.cols(), down.n, down.k);
        let router = kernels::get(stream.context(), &Routes::<T>(PhantomData), None)?;
        let (first, first_bytes) = gate_up.layer::<T, Gated>(stream.context(), rows, count)?;
        let (second, second_bytes) = down.layer::<T, Plain>(stream.context(), rows, count)?;
        let bytes = [
            rows * hidden * size_of::<T>(),
            rows * inner * size_of::<T>(),
            (count + 1) * size_of::<i32>(),
            Router::routes_bytes(x.rows(), top_k),
            first_bytes.max(second_bytes),
        ];
        memory::workspaces(&stream, bytes, |[wide, narrow, offsets, routes, rest]| {
            let (mut wide, mut narrow) = (wide.of::<T>(), narrow.of::<T>());
            let (mut offsets, mut routes, mut rest) = (offsets.of(), routes.of(), rest.of());
            let launch = |gates_and_ups: WeightRef<'_>, downs: WeightRef<'_>| {
                // It holds the experts' tokens, and then their results.
                let mut wide = MatMut::row_major(&mut wide, rows, hidden)?;
                let mut narrow = MatMut::row_major(&mut narrow, rows, inner)?;
                let dispatch = router.dispatch(logits, top_k, x, wide.reborrow());
                dispatch.renormalize(renormalize).launch(&mut offsets, &mut routes, &stream)?;
                first
                    .forward(wide.as_ref(), gates_and_ups, narrow.reborrow(), &offsets)
                    .launch(&mut rest, &stream)?;
                second
                    .forward(narrow.as_ref(), downs, wide.reborrow(), &offsets)
                    .launch(&mut rest, &stream)?;
                router.combine(wide.as_ref(), &routes, y, &stream)
            };
            gate_up.matrix.lend::<T, _>(|first| {
                down.matrix.lend::<T, _>(|second| launch(first, second).in_candle())
            })
        })
    }
}

impl Stack {
    fn recipe<T: SixteenBit, E: LayerEpilogue>(&self) -> Products<T, E> {
        Products(Layer::new(self.format))
    }

    /// Its shape says which kernels it needs, unless a gated result would be misaligned.
    fn extents(&self) -> Extents {
        self.n.is_multiple_of(2 * ALIGNMENT).then_some((self.n, self.k))
    }

    /// Its kernels, and their workspace for `rows` rows among `count` experts.
    fn layer<T: SixteenBit, E: LayerEpilogue>(
        &self,
        context: &Arc<CudaContext>,
        rows: usize,
        count: usize,
    ) -> Result<(GroupedLinear<T, E>, usize)> {
        let layer = kernels::get(context, &self.recipe::<T, E>(), self.extents())?;
        let bytes = layer.workspace_bytes(Shape::new(rows, self.n, self.k).batched(count));
        Ok((layer, bytes.in_candle()?))
    }
}

struct Products<T, E>(Layer<T, E>);

impl<T: SixteenBit, E: LayerEpilogue> Recipe for Products<T, E> {
    type Kernels = GroupedLinear<T, E>;

    fn build(
        &self,
        context: &Arc<CudaContext>,
        options: &BuildOptions,
    ) -> cutlass_rs::Result<Self::Kernels> {
        self.0.builder(options).grouped().build(context)
    }
}

impl<T, E> Clone for Products<T, E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T, E> PartialEq for Products<T, E> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T: SixteenBit, E: LayerEpilogue> fmt::Display for Products<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "experts_{}", self.0)
    }
}

#[derive(Clone, PartialEq)]
struct Routes<T>(PhantomData<T>);

impl<T: SixteenBit> Recipe for Routes<T> {
    type Kernels = Router<T>;

    fn build(&self, context: &Arc<CudaContext>, _: &BuildOptions) -> cutlass_rs::Result<Router<T>> {
        Router::builder().build(context)
    }
}

impl<T: SixteenBit> fmt::Display for Routes<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "router_{}", T::DATA_TYPE)
    }
}
