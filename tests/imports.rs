//! Imports run one way: a module uses only those that come before it in these lists.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use regex::Regex;
use walkdir::WalkDir;

#[test]
fn the_crates_modules_are_layered() {
    let order = "sealed cute error element matrix runtime interleave quant weights norm routing gemm attention tune linear custom internal";
    assert_layered("src/lib.rs", "crate", order);
}

#[test]
fn a_products_modules_are_layered() {
    let order = "epilogue inputs traversal limits vectors call gather operands planner kernel_set layers catalogue \
                 loader matmul builder grouped";
    assert_layered("src/gemm/mod.rs", "super|crate::gemm", order);
}

#[test]
fn attentions_modules_are_layered() {
    let order = "heads operands sequences mask schedule kernels attend append";
    assert_layered("src/attention/mod.rs", "super|crate::attention", order);
}

#[test]
fn the_runtimes_modules_are_layered() {
    let order = "abi checks report stand_in spec device queue placed held values module scratch built_in loaded toolchain \
                 list finder builder bundle";
    assert_layered("src/runtime/mod.rs", "super|crate::runtime", order);
}

/// `root` declares the modules of `order`, which reach each other by paths that start with `prefix`.
fn assert_layered(root: &str, prefix: &str, order: &str) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(root);
    let order = Vec::from_iter(order.split_whitespace());
    let exports = code(&root);
    let mut homes = HashMap::new();
    for module in &order {
        homes.extend(
            names_after(&format!("use {module}"), &exports).into_iter().map(|name| (name, *module)),
        );
    }
    homes.extend(order.iter().map(|&module| (module, module)));
    let rank = |module: &str| {
        order.iter().position(|&listed| listed == module).unwrap_or_else(|| panic!("list {module}"))
    };

    let (folder, mut imports) = (root.parent().unwrap(), 0);
    for file in WalkDir::new(folder).into_iter().map(|entry| entry.unwrap().into_path()) {
        if file == root || file.extension().is_none_or(|extension| extension != "rs") {
            continue;
        }
        let relative = file.strip_prefix(folder).unwrap();
        let module =
            Path::new(relative.iter().next().unwrap()).file_stem().unwrap().to_str().unwrap();
        // Deeper down, `super` is the module itself.
        let is_top = relative.iter().count() == 1 || relative.ends_with(format!("{module}/mod.rs"));
        let prefix = if is_top { prefix } else { prefix.trim_start_matches("super|") };
        for name in names_after(prefix, &code(&file)) {
            let Some(home) = homes.get(name) else { continue };
            assert!(rank(home) <= rank(module), "{} imports {name} from {home}", file.display());
            imports += 1;
        }
    }
    assert!(imports > order.len(), "only {imports} imports were recognized");
}

/// A file without its comments, whose links may point anywhere.
fn code(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    Vec::from_iter(text.lines().filter(|line| !line.trim_start().starts_with("//"))).join("\n")
}

/// The `a` of each `prefix::a`, and all the names in each `prefix::{a, b}`.
fn names_after<'a>(prefix: &str, code: &'a str) -> Vec<&'a str> {
    let path = Regex::new(&format!(r"\b(?:{prefix})::(\w+|\{{[^;]*\}})")).unwrap();
    let lists = path.captures_iter(code).map(|found| found.get(1).unwrap().as_str());
    let words = lists
        .flat_map(|list| list.split(|letter: char| !letter.is_alphanumeric() && letter != '_'));
    words.filter(|word| !word.is_empty()).collect()
}
