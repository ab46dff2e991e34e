//! The choices of how to time.

use cutlass_rs::config::Target;
use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Serialize)]
pub struct Method {
    /// The target whose kernels this crate is restricted to, so that the device stands in for its cards.
    #[serde(serialize_with = "by_name")]
    pub stand_in: Option<Target>,
    pub dependent_launch: bool,
    /// Whether an ordinary kernel comes before each call, on both sides.
    pub ordinary_kernel: bool,
    pub effort: Effort,
}

fn by_name<S: Serializer>(target: &Option<Target>, serializer: S) -> Result<S::Ok, S::Error> {
    target.map(|target| target.to_string()).serialize(serializer)
}

/// How long each contender is timed for.
#[derive(Clone, Copy, Serialize)]
pub struct Effort {
    /// How long one replay should last, to dwarf the cost of starting it.
    pub replay_microseconds: f64,
    /// The fewest calls in a replay, however long they take.
    pub least_calls: usize,
    pub choosing_rounds: usize,
    pub reported_rounds: usize,
    /// Whether it is too little for figures that are published.
    pub is_quick: bool,
}

impl Effort {
    /// For a few measurements, each of whose calls may be several launches.
    pub const LAYERS: Self = Self {
        replay_microseconds: 4000.0,
        least_calls: 1,
        choosing_rounds: 6,
        reported_rounds: 20,
        is_quick: false,
    };
    /// For a set of a hundred or so products.
    pub const PRODUCTS: Self = Self { replay_microseconds: 1000.0, ..Self::LAYERS };
    /// For a thousand neighbouring products, whose noise shows in their chart.
    pub const SWEEP: Self = Self {
        replay_microseconds: 200.0,
        least_calls: 4,
        choosing_rounds: 2,
        reported_rounds: 6,
        is_quick: false,
    };

    /// A third of the rounds, each a third as long.
    pub fn quick(self) -> Self {
        // An even number, so that each order of the contenders has as many rounds.
        let third = |rounds: usize| (rounds / 3).max(1).next_multiple_of(2);
        Self {
            replay_microseconds: self.replay_microseconds / 3.0,
            choosing_rounds: third(self.choosing_rounds),
            reported_rounds: third(self.reported_rounds),
            is_quick: true,
            ..self
        }
    }
}
