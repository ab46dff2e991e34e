//! The list of kernels that a run records.

use std::collections::BTreeSet;
use std::process::Command;
use std::{env, fs};

use cutlass_rs::attention::Attention;
use cutlass_rs::config::Target;
use cutlass_rs::custom::{CustomKernel, Source};
use cutlass_rs::internal::KernelList;
use cutlass_rs::weights::Packer;
use cutlass_rs::{Gemm, RmsNorm, half::f16};

use crate::recorder::{self, context};

const RECORD: &str = "CUTLASS_RS_RECORD";

/// Runs this same test again, twice, with the variable set.
#[test]
fn runs_record_each_kernel_once_and_custom_cpp_as_a_comment() {
    let product = Gemm::builder::<f16>().gated().layers([(4096, 4096)]);
    if env::var_os(RECORD).is_some() {
        // A kernel is recorded before it is looked for, so this test need not compile any.
        let (gpu, source) = (context(90), Source::new("mine.cu", "struct Kernel {};"));
        product.forbid_compiling().build(&gpu).unwrap_err();
        Attention::builder::<f16>(64).forbid_compiling().build(&gpu).unwrap_err();
        RmsNorm::builder::<f16>().forbid_compiling().build(&gpu).unwrap_err();
        Packer::builder().forbid_compiling().build(&context(80)).unwrap_err();
        // SAFETY: it has no code to run.
        unsafe { CustomKernel::<(f32,)>::builder().forbid_compiling().build(&source, &gpu) }
            .unwrap_err();
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("list");
    let texts = [(); 2].map(|()| {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", std::thread::current().name().unwrap()]);
        let output = child.env(recorder::COMPILED, &*recorder::PATH).env(RECORD, &path).output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
        fs::read_to_string(&path).unwrap()
    });
    assert_eq!(texts[0], texts[1]);
    assert_eq!(texts[0].matches("# Custom C++").count(), 1, "{}", texts[0]);

    let list = KernelList::read(&path).unwrap();
    assert_eq!(list.kernels(Target::Sm80), BTreeSet::from(["pack_weights"]));
    let (hopper, products) = (list.kernels(Target::Sm90a), product.kernels(Target::Sm90a).unwrap());
    assert!(products.iter().all(|kernel| hopper.contains(kernel.to_string().as_str())));
    // Attention has five kernels, and the norm two.
    assert_eq!(hopper.len(), products.len() + 7, "{hopper:?}");
}
