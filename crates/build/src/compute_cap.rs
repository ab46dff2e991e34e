//! Reading a list of compute capabilities, as nvcc, CMake, PyTorch and nvidia-smi write them.

use std::process::Command;

use cutlass_rs_spec::{ComputeCapability, Target};

use crate::{Error, run, settings};

/// The GPUs to build kernels in for: those in [`settings::COMPUTE_CAP`], or else this machine's.
///
/// It is empty if nothing names a GPU and there is none.
///
/// # Errors
/// If the variable holds a word that is no compute capability.
pub fn compute_capabilities() -> Result<Vec<ComputeCapability>, Error> {
    for variable in settings::COMPUTE_CAP {
        let list = std::env::var_os(variable).unwrap_or_default();
        let list = list.to_string_lossy();
        if words(&list).next().is_some() {
            let refusal = |word: &str| Error::BadComputeCap { variable, word: word.to_owned() };
            return parse_list(&list, local).map_err(refusal);
        }
    }
    Ok(local())
}

/// One word of such a list, such as `90`, `9.0` or `sm_90a`.
pub fn compute_capability(word: &str) -> Option<ComputeCapability> {
    parse(&word.trim().to_ascii_lowercase())
}

fn local() -> Vec<ComputeCapability> {
    let query = ["--query-gpu=compute_cap", "--format=csv,noheader"];
    let report = run(Command::new("nvidia-smi").args(query)).unwrap_or_default();
    report.lines().filter_map(|line| parse(line.trim())).collect()
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    // Quotes survive in Docker's env files.
    list.split(|letter: char| letter.is_whitespace() || ",;\"'".contains(letter))
        .filter(|word| !word.is_empty())
}

/// The error is the first word that means nothing.
fn parse_list(
    list: &str,
    local: impl Fn() -> Vec<ComputeCapability>,
) -> Result<Vec<ComputeCapability>, &str> {
    let mut capabilities = Vec::new();
    for word in words(list) {
        match word.to_ascii_lowercase().as_str() {
            "native" | "auto" => capabilities.extend(local()),
            "all" | "all-major" => {
                capabilities.extend(Target::ALL.iter().map(|target| target.compute_capability()));
            }
            number => capabilities.push(parse(number).ok_or(word)?),
        }
    }
    Ok(capabilities)
}

fn parse(word: &str) -> Option<ComputeCapability> {
    let word = without_suffix(word, &["+ptx", "-real", "-virtual"]);
    let word = without_suffix(word, &["a", "f"]);
    let prefixes = ["compute_", "compute", "sm_", "sm"];
    let number = prefixes.iter().find_map(|prefix| word.strip_prefix(prefix)).unwrap_or(word);
    let (major, minor) = match number.split_once('.') {
        Some((major, minor)) => (major.parse().ok()?, minor.parse().ok()?),
        // CUDA dropped everything below 3.0 long ago, so a smaller number is a major version.
        None => match number.parse().ok()? {
            major @ ..30 => (major, 0),
            both => (both / 10, both % 10),
        },
    };
    ((1..30).contains(&major) && minor < 10).then_some(ComputeCapability { major, minor })
}

fn without_suffix<'a>(word: &'a str, suffixes: &[&str]) -> &'a str {
    suffixes.iter().find_map(|suffix| word.strip_suffix(suffix)).unwrap_or(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On a machine with one Ada GPU.
    fn read(list: &str) -> Result<String, &str> {
        let capabilities = parse_list(list, || vec![ComputeCapability { major: 8, minor: 9 }])?;
        Ok(Vec::from_iter(capabilities.iter().map(ToString::to_string)).join(" "))
    }

    #[test]
    fn every_tools_spelling_is_read_as_meant() {
        for hopper in words("9 90 9.0 90a 9.0a sm90 SM_90a compute_90 9.0+PTX 9.0a+PTX 90a-real") {
            assert_eq!(read(hopper).as_deref(), Ok("9.0"), "{hopper}");
        }
        assert_eq!(read("10 100f 10.3 12 120-virtual 75").unwrap(), "10.0 10.0 10.3 12.0 12.0 7.5");
        assert_eq!(read("\"8.0;9.0+PTX\", Native\r\n").unwrap(), "8.0 9.0 8.9");
        assert_eq!(read("all").unwrap().split(' ').count(), Target::ALL.len());
    }

    #[test]
    fn the_word_that_means_nothing_is_named() {
        for word in words("H100 0 0.9 900 9. .9 9.10 9.0.1 -90 sm_ 90aa 99999999999") {
            assert_eq!(read(&format!("80,{word},90")), Err(word));
        }
    }
}
