//! A `Gemm` without its types: the way from a call, through the checks, to a launch.

use std::mem;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream};
use cutlass_rs_spec::{Config, KernelSpec, Signature, Target, catalogue};

use super::call::Call;
use super::checks::{self, MAX_TILES, Placed, TMA_ALIGNMENT};
use super::{Raster, Shape, Split, Traversal};
use crate::device::{Device, in_context};
use crate::internal::StandIn;
use crate::kernel::abi::{Arguments, Decomposition, Matrix};
use crate::kernel::{LoadedKernel, Sources};
use crate::matrix::Access;
use crate::{Error, Operand, Result};

/// What a builder collects at run time.
#[derive(Clone, Debug, Default)]
pub(super) struct Options {
    pub config: Option<Config>,
    pub ordinary_launch: bool,
    pub sources: Sources,
    pub stand_in: Option<Arc<dyn StandIn>>,
}

impl Options {
    pub fn kernel(&self, signature: Signature, target: Target) -> Result<KernelSpec> {
        Ok(match self.config {
            Some(config) => KernelSpec::new(signature, config)?,
            None => catalogue::automatic(target.arch(), signature)?,
        })
    }
}

#[derive(Debug)]
pub(super) struct Engine {
    pub kernel: LoadedKernel,
    device: Device,
    dependent_launch: bool,
}

impl Engine {
    pub fn new(
        signature: Signature,
        options: &Options,
        context: &Arc<CudaContext>,
    ) -> Result<Self> {
        in_context(context, || {
            let mut device = Device::query(context)?;
            if let Some(stand_in) = &options.stand_in {
                (device.capability, device.sm_count) =
                    (stand_in.compute_capability(), stand_in.sm_count());
            }
            let target = device.target(options.config.map(|config| config.schedule.arch()))?;
            let spec = options.kernel(signature, target)?;
            let (mut code, mut extra_shared_bytes) = (options.sources.find(&spec, target)?, 0);
            if let Some(stand_in) = &options.stand_in {
                // SAFETY: whoever implements `StandIn` vouches for its images.
                code = unsafe { code.with_image(stand_in.image(&spec)) };
                extra_shared_bytes = stand_in.extra_shared_bytes();
            }
            let kernel = LoadedKernel::new(spec, code, extra_shared_bytes, &device)?;
            Ok(Self { kernel, device, dependent_launch: !options.ordinary_launch })
        })
    }

    pub fn workspace_bytes(&self, shape: Shape, traversal: Traversal) -> Result<usize> {
        if shape.has_no_output() {
            return Ok(0);
        }
        Ok(self.kernel.workspace_bytes(&self.arguments(shape, traversal)?))
    }

    pub fn launch(&self, mut call: Call<'_>, stream: &CudaStream) -> Result<()> {
        let shape = checks::shape(&call)?;
        checks::contexts(&call, &self.device.context, stream.context())?;
        if shape.has_no_output() {
            return Ok(());
        }
        let mut arguments = self.arguments(shape, call.traversal)?;
        checks::whole_stores(&call.d.1, self.kernel.spec.signature().d.bytes())?;
        (arguments.alpha, arguments.beta) = (call.alpha, call.beta);
        let needs = self.kernel.workspace_bytes(&arguments);
        let has = call.workspace.as_ref().map_or(0, |workspace| workspace.elements());
        if has < needs {
            return Err(Error::WorkspaceTooSmall { has, needs });
        }

        in_context(stream.context(), || {
            // These make the stream wait for other streams' use of the buffers. Their guards must
            // live until the kernel is enqueued.
            let a = call.a.0.read(stream);
            let b = call.b.0.read(stream);
            let c =
                call.c.filter(|_| call.beta != 0.0).map(|(c, geometry)| (c.read(stream), geometry));
            let d = call.d.0.write(stream);
            let workspace = call
                .workspace
                .as_mut()
                .filter(|_| needs > 0)
                .map(|workspace| workspace.write(stream));
            stream.context().check_err()?;

            let types = self.kernel.spec.signature();
            let place =
                |operand, access: &Access<'_>, geometry, element: cutlass_rs_spec::DataType| {
                    Placed::matrix(operand, access.0, geometry, element.bytes())
                };
            let (c, c_geometry) = c.as_ref().map_or((&d, &call.d.1), |(c, geometry)| (c, geometry));
            let operands = [
                place(Operand::A, &a, &call.a.1, types.a),
                place(Operand::B, &b, &call.b.1, types.b),
                place(Operand::D, &d, &call.d.1, types.d),
                place(Operand::C, c, c_geometry, types.d),
                Placed::workspace(workspace.as_ref().map_or(0, |access| access.0), needs),
            ];
            self.bind(&mut arguments, &operands)?;
            // SAFETY: the context is current and is the stream's. Each view lies within its buffer,
            // the checks above have passed, and cudarc frees a buffer only after the work that its
            // guards record.
            unsafe { self.kernel.launch(&arguments, stream, self.dependent_launch) }
        })
    }

    /// Checks the operands' addresses, and writes them into `arguments`.
    fn bind(&self, arguments: &mut Arguments, operands: &[Placed; 5]) -> Result<()> {
        let [a, b, d, c, workspace] = operands;
        operands.iter().try_for_each(|operand| operand.check_alignment(TMA_ALIGNMENT))?;
        [a, b, c].into_iter().try_for_each(|input| d.check_apart_from(input))?;
        [a, b, d, c].into_iter().try_for_each(|other| workspace.check_apart_from(other))?;

        let zero = Matrix { address: self.kernel.zeros, ..Matrix::default() };
        [arguments.a, arguments.b] =
            if arguments.k == 0 { [zero; 2] } else { [a.to_abi(), b.to_abi()] };
        if self.kernel.spec.config().swapped {
            mem::swap(&mut arguments.a, &mut arguments.b);
        }
        (arguments.c, arguments.d, arguments.workspace) =
            (c.to_abi(), d.to_abi(), workspace.bytes.start);
        Ok(())
    }

    /// All of a call's arguments that do not depend on its buffers or scalars.
    fn arguments(&self, shape: Shape, traversal: Traversal) -> Result<Arguments> {
        checks::extents(shape)?;
        let config = self.kernel.spec.config();
        let (m, n) = if config.swapped { (shape.n, shape.m) } else { (shape.m, shape.n) };
        let clusters_m = m.div_ceil((config.block_rows() * config.cluster.m) as usize);
        let clusters_n = n.div_ceil((config.tile.n * config.cluster.n) as usize);

        let raster_along_m = match traversal.raster {
            Some(raster) => (raster == Raster::AlongM) != config.swapped,
            // Across the shorter side, so that the larger operand is read once.
            None => m <= n,
        };
        // CUTLASS pads both sides to a multiple of the swizzle, and computes the padding.
        let fits = |swizzle: &usize| {
            clusters_m.is_multiple_of(*swizzle) && clusters_n.is_multiple_of(*swizzle)
        };
        let swizzle = traversal
            .swizzle
            .map(|swizzle| swizzle as usize)
            .or([8, 4, 2].into_iter().find(fits))
            .unwrap_or(1);
        let (decomposition, splits) = match (traversal.split, config.stream_k) {
            (Some(Split::Off | Split::Ways(0 | 1)), _) | (None, false) => {
                (Decomposition::DataParallel, 1)
            }
            (Some(_), false) => return Err(Error::CannotSplit { kernel: self.kernel.spec }),
            (None, true) => (Decomposition::Heuristic, 1),
            (Some(Split::StreamK), true) => (Decomposition::StreamK, 1),
            (Some(Split::Ways(ways)), true) => (Decomposition::SplitK, ways.into()),
        };

        let padded = |clusters: usize| clusters.next_multiple_of(swizzle) as u128;
        let tiles = padded(clusters_m)
            * padded(clusters_n)
            * u128::from(config.cluster.blocks())
            * shape.batch as u128;
        checks::at_most(Operand::D, "tiles", tiles, MAX_TILES)?;
        if config.stream_k {
            let steps = tiles * shape.k.div_ceil(config.tile.k as usize) as u128;
            checks::at_most(Operand::D, "tiles times steps along K", steps, MAX_TILES)?;
        }

        Ok(Arguments {
            m: m as i32,
            n: n as i32,
            k: shape.k as i32,
            batch: shape.batch as i32,
            a: Matrix::default(),
            b: Matrix::default(),
            c: Matrix::default(),
            d: Matrix::default(),
            alpha: 1.0,
            beta: 0.0,
            raster_along_m,
            decomposition,
            swizzle: swizzle as i32,
            splits,
            workspace: 0,
            sm_count: self.device.sm_count as i32,
            max_active_clusters: self.kernel.max_active_clusters as i32,
            encode_tiled: self.device.encode_tiled,
            driver_version: self.device.driver_version,
        })
    }
}
