//! Which experts the tokens go to.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde::Serialize;

pub const EXPERTS: usize = 128;
/// How many experts each token goes to.
pub const TOP: usize = 8;
pub const QWEN: Router = Router { experts: EXPERTS, top: TOP };

#[derive(Clone, Copy)]
pub struct Router {
    pub experts: usize,
    /// How many of them each token goes to.
    pub top: usize,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Routing {
    /// Every expert is as likely as any other.
    Even,
    /// The expert of rank r is 1/r times as likely as the first.
    Skewed,
}

impl Router {
    /// Where each expert's rows begin, and where the last one's end.
    pub fn offsets(self, routing: Routing, tokens: usize) -> Vec<usize> {
        let Self { experts, top } = self;
        let mut random = SmallRng::seed_from_u64(tokens as u64);
        // An odd multiplier scatters the ranks over the experts.
        let rarity = |expert: usize| match routing {
            Routing::Even => 1.0,
            Routing::Skewed => (expert * 37 % experts + 1) as f64,
        };
        let mut counts = vec![0; experts];
        for _ in 0..tokens {
            // The first few to finish a race of exponential times are a draw without replacement.
            let mut race: Vec<_> = (0..experts)
                .map(|expert| (-random.random::<f64>().ln() * rarity(expert), expert))
                .collect();
            race.sort_by(|a, b| a.0.total_cmp(&b.0));
            race[..top].iter().for_each(|&(_, expert)| counts[expert] += 1);
        }
        (0..=experts).map(|expert| counts[..expert].iter().sum()).collect()
    }
}
