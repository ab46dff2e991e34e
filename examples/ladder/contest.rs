//! Checks a rung's result, and times it beside cuBLASLt.

use anyhow::{Result, ensure};
use cutlass_rs::cudarc::driver::{CudaSlice, DevicePtr};
use cutlass_rs::half::bf16;
use cutlass_rs::internal::Replay;
use cutlass_rs::{Gemm, Shape};
use cutlass_rs_support::bench::harness::Harness;
use cutlass_rs_support::bench::noise::Noise;
use cutlass_rs_support::bench::verify::{Exact, Expected, ROUNDING};
use cutlass_rs_support::cublaslt::Usable;
use cutlass_rs_support::cublaslt::{Addresses, Plan, Problem};

use crate::rungs::Rung;

/// One product, with cuBLASLt's fastest way to compute it.
pub struct Contest<'a> {
    harness: &'a Harness,
    shape: Shape,
    x: CudaSlice<bf16>,
    /// Copies that take turns, so that none is still in L2.
    weights: Vec<CudaSlice<bf16>>,
    y: CudaSlice<bf16>,
    expected: Expected,
    plan: Plan<'a>,
    algorithm: usize,
}

impl<'a> Contest<'a> {
    pub fn new(harness: &'a Harness, shape @ Shape { m, n, k, .. }: Shape) -> Result<Self> {
        let stream = &harness.stream;
        let [x, w] = [Noise::<bf16>::new(stream, 1.0)?, Noise::new(stream, 0.5)?];
        let copies = harness.copies(n * k * size_of::<bf16>());
        let exact = |row: usize, col: usize| Exact::dot(x.run(row * k, k), w.run(col * k, k));
        let problem = Problem::new(Gemm::<bf16>::SIGNATURE, shape);
        let mut contest = Self {
            harness,
            shape,
            x: x.buffer(m * k)?,
            weights: (0..copies).map(|_| w.buffer(n * k)).collect::<Result<_>>()?,
            y: stream.alloc_zeros(m * n)?,
            expected: Expected::new([m, n], ROUNDING, exact),
            plan: harness.library.plan(&problem, &Addresses::default())?,
            algorithm: 0,
        };
        let Usable { algorithms, .. } = Usable::find(&contest.plan, |algorithm| {
            contest.cublaslt(algorithm, 0)?;
            contest.expected.check(&contest.y, n)
        })?;
        let replays: Vec<_> =
            algorithms.iter().map(|&algorithm| contest.replay(algorithm)).collect::<Result<_>>()?;
        contest.algorithm = algorithms[harness.fastest(&replays)?];
        Ok(contest)
    }

    /// Enqueues cuBLASLt's fastest.
    pub fn baseline(&self, call: usize) -> Result<()> {
        self.cublaslt(self.algorithm, call)
    }

    /// The microseconds that `rung` takes and that cuBLASLt takes, if its result is right.
    pub fn race(&mut self, rung: &Rung) -> Result<[f64; 2]> {
        let harness = self.harness;
        self.check(rung)?;
        // One call of a slow step already outlasts a whole replay of a fast one.
        let calls = harness.calls(1, |call| self.launch(rung, call))?;
        let calls = calls.next_multiple_of(self.weights.len().min(calls));
        let ours = Replay::capture(&harness.stream, calls, |call| self.launch(rung, call))?;
        harness.times([&ours, &self.replay(self.algorithm)?])
    }

    /// A spread of elements against `f64`, and every element against cuBLASLt's.
    fn check(&mut self, rung: &Rung) -> Result<()> {
        let stream = &self.harness.stream;
        self.baseline(0)?;
        let reference = stream.clone_dtoh(&self.y)?;
        stream.memset_zeros(&mut self.y)?;
        self.launch(rung, 0)?;
        self.expected.check(&self.y, self.shape.n)?;

        let typical = 0.5 * (self.shape.k as f64).sqrt();
        for (index, (got, theirs)) in
            stream.clone_dtoh(&self.y)?.into_iter().zip(reference).enumerate()
        {
            let (got, theirs) = (f64::from(got), f64::from(theirs));
            let (row, col) = (index / self.shape.n, index % self.shape.n);
            ensure!(
                (got - theirs).abs() <= ROUNDING * (theirs.abs() + typical),
                "element [{row}, {col}] is {got}, and cuBLASLt's is {theirs}"
            );
        }
        Ok(())
    }

    fn launch(&mut self, rung: &Rung, call: usize) -> Result<()> {
        let w = &self.weights[call % self.weights.len()];
        rung.launch(self.shape.m, [&self.x, w], &mut self.y, &self.harness.stream)
    }

    fn replay(&self, algorithm: usize) -> Result<Replay> {
        let launch = |call| self.cublaslt(algorithm, call);
        Replay::capture(
            &self.harness.stream,
            self.harness.calls(self.weights.len(), launch)?,
            launch,
        )
    }

    fn cublaslt(&self, algorithm: usize, call: usize) -> Result<()> {
        let at = |buffer: &CudaSlice<bf16>| buffer.device_ptr(&self.harness.stream).0;
        let w = &self.weights[call % self.weights.len()];
        let addresses =
            Addresses { x: at(&self.x), w: at(w), y: at(&self.y), ..Addresses::default() };
        // SAFETY: the buffers have the plan's shape, and are freed in the order of the one stream.
        unsafe { self.plan.launch(algorithm, &addresses) }
    }
}
