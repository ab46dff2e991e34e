//! Compiles the cxx bridge and the built-in kernels, and embeds the headers for all other kernels.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use cutlass_rs_build::{Artifact, Compiler, Header, Unit, compute_capabilities, settings};
use cutlass_rs_spec::{ComputeCapability, DataType, KernelSpec, Target, catalogue};
use walkdir::WalkDir;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// All but the last define structs, whose headers every compiler of kernels needs.
const BRIDGES: [&str; 5] = [
    "src/runtime/abi/structs.rs",
    "src/runtime/abi/weights.rs",
    "src/runtime/abi/attention.rs",
    "src/runtime/abi/layer.rs",
    "src/runtime/abi/kernel.rs",
];

fn main() -> ExitCode {
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<()> {
    for variable in settings::all() {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    for path in BRIDGES.into_iter().chain(["cpp"]) {
        println!("cargo::rerun-if-changed={path}");
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut bridge = cxx_build::bridges(BRIDGES);
    let headers = headers(&out)?;
    fs::write(out.join("headers.rs"), headers_table(&headers))?;

    let mut units = Vec::new();
    let wanted = wanted_kernels()?;
    if wanted.iter().any(|(_, specs)| !specs.is_empty()) {
        if env::var("CARGO_CFG_TARGET_ARCH")? != env::consts::ARCH {
            return Err(
                "built-in kernels cannot be cross-compiled; turn off the bf16 and f16 features, \
                        and precompile on the target's kind of processor"
                    .into(),
            );
        }
        let compiler = Compiler::new(headers, Path::new("third_party/cutlass"))?;
        for (target, specs) in wanted {
            units.extend(compiler.compile(&specs, target)?.into_iter().map(|unit| (target, unit)));
        }
    }
    fs::write(out.join("built_in.rs"), units_table(&units, &out)?)?;

    bridge.objects(units.iter().map(|(_, unit)| unit.path(Artifact::Object)));
    Ok(bridge.std("c++17").include("cpp").try_compile("cutlass_rs")?)
}

fn headers(out: &Path) -> Result<Vec<Header>> {
    let mut headers = Vec::new();
    for bridge in &BRIDGES[..BRIDGES.len() - 1] {
        let path = format!("cutlass-rs/{bridge}.h");
        let text = fs::read_to_string(out.join("cxxbridge/include").join(&path))?;
        headers.push(Header { path, text });
    }
    for entry in WalkDir::new("cpp") {
        let file = entry?.into_path();
        if file.extension().is_some_and(|extension| extension == "h") {
            let path = file.strip_prefix("cpp")?.display().to_string();
            headers.push(Header { path, text: fs::read_to_string(&file)? });
        }
    }
    headers.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(headers)
}

fn wanted_kernels() -> Result<Vec<(Target, Vec<KernelSpec>)>> {
    if env::var_os("DOCS_RS").is_some() {
        return Ok(Vec::new());
    }
    let elements: Vec<_> =
        [(cfg!(feature = "bf16"), DataType::Bf16), (cfg!(feature = "f16"), DataType::F16)]
            .into_iter()
            .filter_map(|(enabled, element)| enabled.then_some(element))
            .collect();
    let capabilities = compute_capabilities()?;
    if capabilities.is_empty() && !elements.is_empty() {
        println!(
            "cargo::warning=found no GPU, so only the two reference sm100 kernels are \
             built in. Set CUDA_COMPUTE_CAP (such as 90 or 90,100) to build for another machine"
        );
        let reference =
            catalogue::REFERENCE.into_iter().filter(|spec| elements.contains(&spec.signature().a));
        return Ok(vec![(Target::Sm100a, reference.collect())]);
    }
    let kernels =
        |target: Target| elements.iter().flat_map(move |&e| catalogue::built_in(target, e));
    Ok(targets(capabilities)
        .into_iter()
        .map(|target| (target, kernels(target).collect()))
        .collect())
}

/// Skips GPUs that have no kernels. No built-in type needs what a target adds to its base, whose
/// code serves more GPUs.
fn targets(capabilities: Vec<ComputeCapability>) -> Vec<Target> {
    let mut targets = Vec::new();
    for capability in capabilities {
        match Target::for_device(capability).map(Target::base) {
            Some(target) if targets.contains(&target) => {}
            Some(target) => targets.push(target),
            None => {
                println!("cargo::warning=there are no kernels for compute capability {capability}")
            }
        }
    }
    targets
}

fn headers_table(headers: &[Header]) -> String {
    let pairs: Vec<_> = headers.iter().map(|header| (&header.path, &header.text)).collect();
    format!("&{pairs:?}")
}

fn units_table(units: &[(Target, Unit)], out: &Path) -> Result<String> {
    let mut table = String::from("&[\n");
    for (index, (target, unit)) in units.iter().enumerate() {
        // A copy, so that clearing the cache cannot break an incremental build.
        let cubin = out.join(format!("{index}.cubin"));
        fs::copy(unit.path(Artifact::Cubin), &cubin)?;
        let (symbol, kernels) = (unit.symbol(), unit.kernels());
        writeln!(table, "unit!({target:?}, {symbol}, {cubin:?}, {kernels:?}),")?;
    }
    Ok(table + "]")
}
