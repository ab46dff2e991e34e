//! The one description of a kernel.

use crate::{
    Arch, Config, DataType, Order, Resources, Scaling, Schedule, Signature, Violation, rules,
    shared_memory,
};

/// A signature and a configuration that have passed the rules.
///
/// The kernel's name, its resources and its C++ instantiation are all functions of this value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KernelSpec {
    signature: Signature,
    config: Config,
}

impl KernelSpec {
    /// Validates `config` for `signature`.
    ///
    /// # Errors
    /// The first rule that the pair breaks.
    pub const fn new(signature: Signature, config: Config) -> Result<Self, Violation> {
        let draft = Self::draft(signature, config);
        match rules::check(&draft) {
            Ok(()) => Ok(draft.with_stages_resolved()),
            Err(violation) => Err(violation),
        }
    }

    /// Like [`new`](Self::new), for constants: a broken rule is a compile error.
    ///
    /// # Panics
    /// If a rule is broken.
    #[track_caller]
    pub const fn expect(signature: Signature, config: Config) -> Self {
        match Self::new(signature, config) {
            Ok(spec) => spec,
            Err(violation) => violation.panic(),
        }
    }

    /// Skips the rules, so that they can be compared with what the compiler accepts.
    #[doc(hidden)]
    pub const fn unchecked(signature: Signature, config: Config) -> Self {
        Self::draft(signature, config).with_stages_resolved()
    }

    const fn draft(mut signature: Signature, mut config: Config) -> Self {
        // Blackwell's FP8 sums are accurate at full speed.
        signature.fast_accumulation &= matches!(config.schedule.arch(), Arch::Sm90);
        config.direct_store |= config.schedule.always_stores_directly() || signature.grouped;
        match config.schedule {
            Schedule::Decode => config.swapped = true,
            Schedule::Multistage => {
                // These kernels store only row-major, and move f32 and f64 an element at a time.
                config.swapped = matches!(signature.d_order, Order::ColMajor);
                if matches!(signature.a, DataType::F32 | DataType::F64) {
                    config.load_bytes = signature.a.bytes();
                }
            }
            Schedule::WarpSpecialized | Schedule::Pingpong | Schedule::Cooperative => {
                config.swapped |= signature.must_swap_for_wgmma();
            }
            // CUTLASS's TMA epilogue stores one element for each sum.
            Schedule::OneSm | Schedule::TwoSm => config.direct_store |= signature.gated,
        }
        Self { signature, config }
    }

    const fn with_stages_resolved(mut self) -> Self {
        self.config.stages = Some(self.stages());
        self
    }

    /// What the kernel computes.
    pub const fn signature(&self) -> Signature {
        self.signature
    }

    /// The configuration, with its stage count filled in.
    pub const fn config(&self) -> Config {
        self.config
    }

    /// The architecture that runs the kernel.
    pub const fn arch(&self) -> Arch {
        self.config.schedule.arch()
    }

    /// The depth of the load pipeline.
    pub const fn stages(&self) -> u32 {
        match self.config.stages {
            Some(stages) => stages,
            None => shared_memory::default_stages(self),
        }
    }

    /// What one block of the kernel occupies.
    pub const fn resources(&self) -> Resources {
        Resources::of(self)
    }

    /// The product as the C++ template sees it, which is transposed if the operands are swapped.
    pub(crate) const fn template_signature(&self) -> Signature {
        if self.config.swapped { self.signature.transposed() } else { self.signature }
    }

    /// Whether the kernel can pull its first weights into L2 before the previous kernel ends.
    pub(crate) const fn prefetches(&self) -> bool {
        let config = self.config;
        // A dense kernel prefetches only B, and a grouped one only A.
        let has_weights_there = config.swapped == self.signature.grouped;
        matches!(config.schedule, Schedule::Decode)
            || (config.schedule.is_persistent() && has_weights_there && !config.stream_k)
    }

    /// Whether the mainloop adds each 128 elements of K to its totals by ordinary instructions.
    pub(crate) const fn promotes(&self) -> bool {
        matches!(self.arch(), Arch::Sm90)
            && self.signature.a.is_fp8()
            && !self.signature.fast_accumulation
    }

    pub(crate) const fn is_blockwise(&self) -> bool {
        matches!(self.signature.scaling, Scaling::Blockwise)
    }

    /// The tokens and the channels of a block's tile: its share of the caller's M and N.
    pub(crate) const fn tokens_and_channels(&self) -> (u32, u32) {
        let (rows, columns) = (self.config.block_rows(), self.config.tile.n);
        if self.config.swapped { (columns, rows) } else { (rows, columns) }
    }

    /// The columns of the tile that CUTLASS's epilogue stores.
    pub(crate) const fn stored_columns(&self) -> u32 {
        self.config.tile.n / self.signature.columns_per_output()
    }

    /// Whether A passes through registers on its way to `wgmma`.
    pub(crate) const fn loads_a_into_registers(&self) -> bool {
        let signature = self.template_signature();
        matches!(self.arch(), Arch::Sm90)
            && matches!(signature.a, DataType::Tf32)
            && !(signature.a_is_k_major() && signature.b_is_k_major())
    }
}
