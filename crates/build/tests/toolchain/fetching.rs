//! Fetching CUTLASS, from a local repository that stands in for NVIDIA's.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use cutlass_rs_build::run;
use walkdir::WalkDir;

use crate::sandbox::{VERSION_HEADER, compiler, sandboxed, write, write_cutlass, write_script};

const FETCHING: [(&str, &str); 3] = [
    ("CUTLASS_DIR", ""),
    ("GIT_ALLOW_PROTOCOL", "file"),
    ("GIT_CONFIG_GLOBAL", "{root}/gitconfig"),
];

/// Commits all of `folder` to a new repository, and returns the commit.
fn commit(folder: &str) -> String {
    let script = "git init -q && git add . && git -c user.name=a -c user.email=a commit -qm a && \
                  git rev-parse HEAD";
    let mut shell = Command::new("sh");
    shell.env_clear().env("PATH", env::var_os("PATH").unwrap());
    run(shell.args(["-c", script]).current_dir(folder)).unwrap().trim().to_owned()
}

/// Puts on `PATH` a conda that fails halfway, and the real git with `repository` as its source.
fn write_tools(repository: &str, commit: &str) {
    let halfway = r#"for prefix; do :; done; mkdir -p "$prefix/include"; echo no channel; exit 1"#;
    write_script("bin/micromamba", halfway);
    let (git, root) = (which::which("git").unwrap(), env::current_dir().unwrap());
    let redirect = format!(
        r#"for word; do
             shift
             case $word in https://*) word={root:?}/{repository};; 4faf1a1*) word={commit};; esac
             set -- "$@" "$word"
           done
           exec {git:?} "$@""#
    );
    write_script("bin/git", &redirect);
}

fn snapshot(folder: &str) -> Vec<(PathBuf, Option<Vec<u8>>)> {
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().map(Result::unwrap);
    entries.map(|entry| (entry.path().to_owned(), fs::read(entry.path()).ok())).collect()
}

#[test]
fn git_takes_over_from_conda_and_leaves_a_hooks_repository_alone() {
    let hook = [
        ("GIT_DIR", "{root}/user/.git"),
        ("GIT_COMMON_DIR", "{root}/user/.git"),
        ("GIT_INDEX_FILE", "{root}/user/.git/index"),
        ("GIT_OBJECT_DIRECTORY", "{root}/user/.git/objects"),
        ("GIT_SHALLOW_FILE", "{root}/user/.git/shallow"),
        ("GIT_WORK_TREE", "{root}/user"),
    ];
    sandboxed(&[&FETCHING[..], &hook].concat(), || {
        write("user/work.txt", "the user's");
        commit("user");
        write_cutlass("upstream");
        write_tools("upstream", &commit("upstream"));
        let root = env::current_dir().unwrap();
        write("gitconfig", &format!("[core]\nhooksPath = {}/hooks\n", root.display()));
        write_script("hooks/post-checkout", &format!("touch {root:?}/user/hooked"));
        let before = snapshot("user");

        let header = compiler().unwrap().cutlass_include().join("cutlass/version.h");
        assert_eq!(fs::read_to_string(header).unwrap(), VERSION_HEADER);
        assert!(snapshot("user") == before, "the user's repository changed");
    });
}

#[test]
fn a_failed_fetch_gives_both_causes_and_the_way_round() {
    sandboxed(&FETCHING, || {
        write_tools("unreachable", "HEAD");
        let message = compiler().unwrap_err().to_string();
        for part in ["Set CUTLASS_DIR", "no channel", "unreachable"] {
            assert!(message.contains(part), "{message}");
        }
        assert!(!Path::new("cache/cutlass-4.3.5").exists());
    });
}
