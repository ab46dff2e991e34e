//! The one description of a kernel.

use crate::family::{FamilyId, Features};
use crate::{
    Arch, Config, DataType, Resources, Scaling, Signature, Violation, rules, shared_memory,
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
        attempt!(with_family!(draft.family(), F => F::check(&draft)));
        attempt!(rules::pipeline::check(&draft));
        Ok(draft.with_stages_resolved())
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
        with_family!(FamilyId::of(config.schedule, signature), F => F::normalize(&mut signature, &mut config));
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

    /// How the kernel behaves.
    #[doc(hidden)]
    pub const fn features(&self) -> Features {
        with_family!(self.family(), F => F::features(self))
    }

    pub(crate) const fn family(&self) -> FamilyId {
        FamilyId::of(self.config.schedule, self.signature)
    }

    /// Whether it is a streaming kernel, however it splits K.
    #[doc(hidden)]
    pub const fn is_streaming(&self) -> bool {
        matches!(self.family(), FamilyId::Streaming)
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
            && !signature.is_k_major()
    }
}
