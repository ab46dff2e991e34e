//! The Blackwell templates, each with its own check.

use cutlass_rs::Gemm;
use cutlass_rs::half::bf16;

use crate::harness::backend::Backend;
use crate::harness::rig::Rig;
use crate::harness::trial::Trial;

#[allow(dead_code, reason = "its main function needs a real B200")]
#[path = "../../../examples/one_sm.rs"]
mod one_sm;
#[allow(dead_code, reason = "its main function needs a real B200")]
#[path = "../../../examples/two_sm.rs"]
mod two_sm;

pub fn trials(backend: Backend) -> [Trial; 2] {
    let [single, pair] = [one_sm::KERNEL, two_sm::KERNEL].map(|spec| backend.nearest(spec));
    let builder = move |spec| backend.configure(Gemm::builder::<bf16>(), &spec);
    [
        backend.kernel_trial("template", single, move || {
            let rig = Rig::new(backend)?;
            one_sm::check(&builder(single).build(&rig.context)?, &rig.stream)
        }),
        backend.kernel_trial("template", pair, move || {
            let rig = Rig::new(backend)?;
            two_sm::check(&builder(pair).with_source().build(&rig.context)?, &rig.stream)
        }),
    ]
}
