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
    let builder = move || backend.supply(Gemm::builder::<bf16>());
    [
        backend.kernel_trial("template", one_sm::KERNEL, move || {
            let rig = Rig::new(backend)?;
            one_sm::check(&builder().config::<one_sm::Config>().build(&rig.context)?, &rig.stream)
        }),
        backend.kernel_trial("template", two_sm::KERNEL, move || {
            let (rig, builder) = (Rig::new(backend)?, builder().with_source());
            two_sm::check(&builder.config::<two_sm::Config>().build(&rig.context)?, &rig.stream)
        }),
    ]
}
