//! The cost model's constants, which the `fit` example adjusts to timings.

use std::sync::atomic::{AtomicU32, Ordering};

/// Declares a module's constants, and lists them in its `FITTED`.
macro_rules! fitted {
    ($($(#[$doc:meta])* $visibility:vis $name:ident = $value:literal;)+) => {
        $(
            $(#[$doc])*
            $visibility static $name: $crate::select::Fitted =
                $crate::select::Fitted::new(file!(), stringify!($name), $value);
        )+
        pub(crate) static FITTED: &[&$crate::select::Fitted] = &[$(&$name),+];
    };
}

/// One constant. Only the `fit` example changes it, which then writes the value into the source.
#[derive(Debug)]
pub struct Fitted {
    /// The file that declares it.
    pub file: &'static str,
    /// Its name there.
    pub name: &'static str,
    bits: AtomicU32,
}

impl Fitted {
    pub(crate) const fn new(file: &'static str, name: &'static str, value: f32) -> Self {
        Self { file, name, bits: AtomicU32::new(value.to_bits()) }
    }

    /// Every constant.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        let families = crate::family::FITTED_BY_MODULE.iter().copied();
        families.chain([crate::select::cost::FITTED]).flatten().copied()
    }

    /// Its value.
    pub fn get(&self) -> f32 {
        f32::from_bits(self.bits.load(Ordering::Relaxed))
    }

    /// Changes its value for the whole process.
    pub fn set(&self, value: f32) {
        self.bits.store(value.to_bits(), Ordering::Relaxed);
    }
}
