//! The kernels of manifest format 1, which all read one struct. Nothing here may change.
//!
//! The structs that it shares with later formats are frozen in `layouts.rs`.

use std::{array, ptr, slice};

use super::{
    Activation, Blocks, CustomArguments, Decomposition, Driver, Groups, Kernel, Launch, Matrix,
    Problem, ProductArguments, QuantizerArguments, Traits, Vector, Vectors,
};

/// The most problems that a setup kernel takes.
const LISTED: usize = 12;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Arguments {
    m: i32,
    n: i32,
    k: i32,
    batch: i32,
    a: Matrix,
    b: Matrix,
    c: Matrix,
    d: Matrix,
    token_blocks: Blocks,
    channel_blocks: Blocks,
    vectors: Vectors,
    /// Its `listed` is the address of more `Arguments`.
    groups: Groups,
    alpha: f64,
    beta: f64,
    activation: Activation,
    raster_along_m: bool,
    decomposition: Decomposition,
    swizzle: i32,
    splits: i32,
    block_rows: i32,
    prefetch_steps: i32,
    driver_version: i32,
    workspace: u64,
    sm_count: i32,
    max_active_clusters: i32,
    encode_tiled: usize,
    custom: usize,
}

const _: () = assert!(size_of::<Arguments>() == 328);

/// A C++ `Kernel` of format 1, as the Itanium ABI lays it out. Its destructor is not virtual.
#[repr(C)]
pub(crate) struct HostKernel {
    vtable: &'static Vtable,
}

#[repr(C)]
struct Vtable {
    traits: extern "C" fn(&HostKernel) -> Traits,
    workspace_bytes: extern "C" fn(&HostKernel, &Arguments) -> usize,
    prepare: unsafe extern "C" fn(&HostKernel, &Arguments, &mut Launch),
}

impl<A: Convert> Kernel<A> for HostKernel {
    fn traits(&self) -> Traits {
        (self.vtable.traits)(self)
    }

    fn workspace_bytes(&self, arguments: &A) -> usize {
        (self.vtable.workspace_bytes)(self, &arguments.to_format1())
    }

    unsafe fn prepare(&self, arguments: &A, driver: &Driver, launch: &mut Launch) {
        let mut old = arguments.to_format1();
        (old.encode_tiled, old.driver_version) = (driver.encode_tiled, driver.version);
        let listed: [Arguments; LISTED];
        if old.groups.count > 0 {
            let first = ptr::with_exposed_provenance::<Problem>(old.groups.listed);
            // SAFETY: the caller vouches that this is the address of that many problems.
            let problems = unsafe { slice::from_raw_parts(first, old.groups.count as usize) };
            listed =
                array::from_fn(|index| problems.get(index).map(Into::into).unwrap_or_default());
            old.groups.listed = listed[..problems.len()].as_ptr().expose_provenance();
        }
        // SAFETY: the caller vouches for the driver and the addresses, and `listed` outlives the call.
        unsafe { (self.vtable.prepare)(self, &old, launch) }
    }
}

/// Arguments that a kernel of format 1 can be given.
pub(crate) trait Convert {
    /// All but the driver and the listed problems, which `prepare` adds. It may point into `self`.
    fn to_format1(&self) -> Arguments;
}

impl From<&Problem> for Arguments {
    fn from(problem: &Problem) -> Self {
        Self {
            m: problem.m,
            n: problem.n,
            k: problem.k,
            batch: problem.batch,
            a: problem.a,
            b: problem.b,
            c: problem.c,
            d: problem.d,
            token_blocks: problem.token_blocks,
            channel_blocks: problem.channel_blocks,
            vectors: problem.vectors,
            alpha: problem.alpha,
            beta: problem.beta,
            activation: problem.activation,
            custom: problem.custom,
            ..Self::default()
        }
    }
}

impl Convert for ProductArguments {
    fn to_format1(&self) -> Arguments {
        Arguments {
            groups: self.groups,
            workspace: self.workspace,
            raster_along_m: self.raster_along_m,
            decomposition: self.decomposition,
            swizzle: self.swizzle,
            splits: self.splits,
            block_rows: self.block_rows,
            prefetch_steps: self.prefetch_steps,
            sm_count: self.sm_count,
            max_active_clusters: self.max_active_clusters,
            ..Arguments::from(&self.problem)
        }
    }
}

impl Convert for QuantizerArguments {
    fn to_format1(&self) -> Arguments {
        let token_scales = Vector { address: self.scales, ..Vector::default() };
        Arguments {
            m: self.rows,
            k: self.columns,
            a: self.input,
            d: self.values,
            token_blocks: self.blocks,
            vectors: Vectors { token_scales, ..Vectors::default() },
            alpha: self.fixed_scale.into(),
            workspace: self.maxima,
            ..Arguments::default()
        }
    }
}

impl Convert for CustomArguments {
    fn to_format1(&self) -> Arguments {
        Arguments { custom: self.words.as_ptr().expose_provenance(), ..Arguments::default() }
    }
}
