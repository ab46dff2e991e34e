//! A test, and the code that it runs.

use anyhow::Result;
use cutlass_rs::config::KernelSpec;

use super::backend::Backend;

pub type Compile = Box<dyn Fn() -> Result<()> + Sync>;

/// What a test says that it runs is compiled with that of all the others, before any of them starts.
/// Whatever it leaves out is compiled when the test gets to it, which is only slower.
pub struct Trial {
    pub test: libtest_mimic::Trial,
    pub backend: Backend,
    pub kernels: Vec<KernelSpec>,
    /// Brings its other code into the cache. It runs once the kernels are there.
    pub compile: Option<Compile>,
}

impl Trial {
    pub fn running(mut self, kernels: impl IntoIterator<Item = KernelSpec>) -> Self {
        self.kernels.extend(kernels);
        self
    }

    pub fn compiling<T>(self, compile: impl Fn() -> Result<T> + Sync + 'static) -> Self {
        Self { compile: Some(Box::new(move || compile().map(drop))), ..self }
    }
}
