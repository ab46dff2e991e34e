//! The baseline: cuBLASLt's best for each product, with an elementwise kernel between them.

use anyhow::{Context, Result};
use cudarc::driver::{CudaSlice, DevicePtr};
use cutlass_rs::Inputs;
use cutlass_rs::half::bf16;
use cutlass_rs_support::bench::harness::Harness;
use cutlass_rs_support::bench::verify::Expected;
use cutlass_rs_support::cublaslt::Usable;
use cutlass_rs_support::cublaslt::{Addresses, Plan, Problem};

use super::layer::Layer;
use super::swiglu::Swiglu;

pub struct Unfused<'a> {
    swiglu: &'a Swiglu,
    /// The gates and the ups.
    wide: CudaSlice<bf16>,
    gate_up: Fastest<'a>,
    down: Fastest<'a>,
}

impl<'a> Unfused<'a> {
    /// Chooses the algorithms. It then points into `layer`.
    pub fn new(harness: &'a Harness, swiglu: &'a Swiglu, layer: &mut Layer<'_>) -> Result<Self> {
        let stream = &harness.stream;
        let address = |buffer: &CudaSlice<bf16>| buffer.device_ptr(stream).0;
        let with_each = |weights: &[CudaSlice<bf16>], others| {
            Vec::from_iter(weights.iter().map(|w| Addresses { w: address(w), ..others }))
        };

        let mut wide = stream.alloc_zeros(2 * layer.hidden.len())?;
        let others = Addresses { x: address(&layer.x), y: address(&wide), ..Addresses::default() };
        let problem = Problem::new(bf16::SIGNATURE, layer.wide_shape());
        let (addresses, expected) = (with_each(&layer.gate_ups, others), layer.expected_wide());
        // SAFETY: those buffers are dense, have the problem's shape, and are freed in stream order.
        let gate_up = unsafe { Fastest::find(harness, &problem, addresses, &expected, &mut wide) }
            .context("the gates and ups")?;

        swiglu.launch(&wide.as_view(), &mut layer.hidden.as_view_mut(), layer.shape.n)?;

        let others = Addresses {
            x: address(&layer.hidden),
            y: address(&layer.y),
            residual: Some(address(&layer.residual)),
            ..Addresses::default()
        };
        let problem = Problem::new(bf16::SIGNATURE, layer.down_shape());
        let (addresses, expected) = (with_each(&layer.downs, others), layer.expected_y()?);
        // SAFETY: as above.
        let down = unsafe { Fastest::find(harness, &problem, addresses, &expected, &mut layer.y) }
            .context("the down projection")?;
        Ok(Self { swiglu, wide, gate_up, down })
    }

    /// # Safety
    /// `layer` is the one that it was made for.
    pub unsafe fn launch(&self, layer: &mut Layer<'_>, call: usize) -> Result<()> {
        // SAFETY: the addresses are those of `self.wide` and of `layer`'s buffers.
        unsafe { self.gate_up.launch(call) }?;
        self.swiglu.launch(&self.wide.as_view(), &mut layer.hidden.as_view_mut(), layer.shape.n)?;
        // SAFETY: as above.
        unsafe { self.down.launch(call) }
    }

    /// Why any algorithm was skipped.
    pub fn notes(&self) -> Vec<String> {
        [&self.gate_up.notes[..], &self.down.notes].concat()
    }
}

/// One product, and the fastest of its algorithms that work.
struct Fastest<'a> {
    plan: Plan<'a>,
    /// For each copy of the weights.
    addresses: Vec<Addresses>,
    algorithm: usize,
    notes: Vec<String>,
}

impl<'a> Fastest<'a> {
    /// # Safety
    /// Each of `addresses` is as [`Plan::launch`] needs it.
    unsafe fn find(
        harness: &'a Harness,
        problem: &Problem,
        addresses: Vec<Addresses>,
        expected: &Expected,
        y: &mut CudaSlice<bf16>,
    ) -> Result<Self> {
        let plan = harness.library.plan(problem, &addresses[0])?;
        // SAFETY: the caller vouches for the addresses.
        let launch = |algorithm, call: usize| unsafe {
            plan.launch(algorithm, &addresses[call % addresses.len()])
        };
        let Usable { algorithms, notes } = Usable::find(&plan, |algorithm| {
            harness.stream.memset_zeros(y)?;
            launch(algorithm, 0)?;
            expected.check(y, problem.shape.n)
        })?;
        let calls = harness.calls(addresses.len(), |call| launch(algorithms[0], call))?;
        let capture = |&algorithm| harness.capture(calls, |call| launch(algorithm, call));
        let replays: Vec<_> = algorithms.iter().map(capture).collect::<Result<_>>()?;
        let algorithm = algorithms[harness.fastest(&replays)?];
        Ok(Self { plan, addresses, algorithm, notes })
    }

    /// # Safety
    /// The buffers that it was found with are alive.
    unsafe fn launch(&self, call: usize) -> Result<()> {
        // SAFETY: the caller vouches for the addresses.
        unsafe { self.plan.launch(self.algorithm, &self.addresses[call % self.addresses.len()]) }
    }
}
