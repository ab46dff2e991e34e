//! The pages of the manual. Their snippets are compiled as tests.
//!
//! Five more pages are those of [`attention`](crate::attention), [`custom`](crate::custom),
//! [`cute`](crate::cute), [`linear`](crate::linear) and [`weights`](crate::weights).

// A link between pages is written `[text][label]`. The page's last lines define the label as a file, and
// `links.md` defines it as a module. The first definition wins, so rustdoc follows that of `links.md`.

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/architecture.md")]
pub mod architecture {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/blackwell.md")]
pub mod blackwell {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../CHANGELOG.md")]
pub mod changelog {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/checkpoints.md")]
pub mod checkpoints {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/command.md")]
pub mod command {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/configurations.md")]
pub mod configurations {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/cublas.md")]
pub mod cublas {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/deploying.md")]
pub mod deploying {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/epilogues.md")]
pub mod epilogues {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/examples.md")]
pub mod examples {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/families.md")]
pub mod families {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/glossary.md")]
pub mod glossary {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/graphs.md")]
pub mod graphs {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/grouped.md")]
pub mod grouped {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/ladder.md")]
#[doc = "## Chart"]
#[doc = include_str!("../docs/roofline.svg")]
pub mod ladder {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/norm.md")]
pub mod norm {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/own-buffers.md")]
pub mod own_buffers {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/performance.md")]
#[doc = "## Chart"]
#[doc = include_str!("../docs/sweep.svg")]
pub mod performance {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/precisions.md")]
pub mod precisions {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/selection.md")]
pub mod selection {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/shipping.md")]
pub mod shipping {}

#[doc = include_str!("links.md")]
#[doc = include_str!("../docs/testing.md")]
pub mod testing {}
