//! The real nvcc and the cache, on kernels of one line.

use std::path::Path;
use std::{env, fmt, fs, thread};

use cutlass_rs_build::{Artifact, Cache, Compiler, Nvcc, Shipped, Unit};
use cutlass_rs_spec::{ArgumentLayout, Instantiation, Target};

use crate::sandbox::{compiler, sandboxed, write, write_script};

const TARGET: Target = Target::Sm80;

/// A kernel that stores `kAnswer`, which its prelude defines.
#[derive(Clone, Copy, PartialEq)]
struct Tiny<'a> {
    number: u32,
    prelude: &'a str,
}

const PLAIN: Tiny = Tiny { number: 0, prelude: "constexpr int kAnswer = 1;\n" };

impl fmt::Display for Tiny<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tiny_{}", self.number)
    }
}

impl Instantiation for Tiny<'_> {
    const LAYOUT: ArgumentLayout = ArgumentLayout::CUSTOM;

    fn cpp_prelude(&self) -> String {
        self.prelude.to_owned()
    }

    fn cpp_definition(&self) -> String {
        format!("struct {self} {{ static constexpr int kValue = kAnswer; }};\n")
    }
}

fn build(compiler: &Compiler, kernel: Tiny) -> Unit {
    compiler.gather(&[kernel], TARGET).unwrap().remove(0)
}

fn stores(unit: &Unit, answer: u32) -> bool {
    fs::read_to_string(unit.path(Artifact::Ptx)).unwrap().contains(&format!(", {answer};"))
}

/// Puts on `PATH` a `g++-old` that runs `first`, and then the real compiler.
fn write_host_compiler(first: &str) {
    let root = env::current_dir().unwrap();
    write_script("bin/g++-old", &format!("(cd {root:?} && {first})\nexec g++ \"$@\""));
}

#[test]
fn dgx_spark_gets_portable_code_from_an_nvcc_that_lacks_its_target() {
    // Only the parent process finds it.
    let real = Nvcc::locate().map(|nvcc| nvcc.command().get_program().display().to_string());
    sandboxed(&[("NVCC", "{root}/bin/nvcc"), ("REAL", &real.unwrap_or_default())], || {
        write_script("bin/nvcc", r#"[ "$1" = --version ] && echo , V12.8.93 || exec "$REAL" "$@""#);
        let unit = compiler().unwrap().gather(&[PLAIN], Target::Sm121a).unwrap().remove(0);
        let ptx = fs::read_to_string(unit.path(Artifact::Ptx)).unwrap();
        assert!(ptx.contains(".target sm_120\n"), "{ptx}");
    });
}

#[test]
fn an_edit_to_an_included_file_is_compiled() {
    sandboxed(&[("CXX", "g++-old"), ("CPLUS_INCLUDE_PATH", "{root}/my $headers")], || {
        write_host_compiler("touch ran");
        write("my $headers/outer.h", "#include \"inner.h\"\n");
        write("my $headers/inner.h", "constexpr int kAnswer = 1111;\n");
        let kernel = Tiny { prelude: "#line 1 \"mine.cu\"\n# include <outer.h>\n", ..PLAIN };
        let compiler = compiler().unwrap();
        let old = build(&compiler, kernel);
        old.ship(Path::new("shipped"), "revision").unwrap();

        fs::remove_file("ran").unwrap();
        assert_eq!(build(&compiler, kernel).symbol(), old.symbol());
        assert!(!Path::new("ran").exists(), "a hit ran the compiler");

        write("my $headers/inner.h", "constexpr int kAnswer = 2222;\n");
        let new = build(&compiler, kernel);
        assert!(stores(&old, 1111) && stores(&new, 2222));
        assert_eq!(new.kernels(), old.kernels());
        // A process remembers a unit by its symbol, and the dynamic loader by its path.
        assert_ne!(new.symbol(), old.symbol());
        assert_ne!(new.path(Artifact::SharedObject), old.path(Artifact::SharedObject));

        new.ship(Path::new("shipped"), "revision").unwrap();
        let shipped = Shipped::list(Path::new("shipped")).unwrap();
        let symbols = Vec::from_iter(shipped.iter().map(|unit| unit.open().unwrap().symbol()));
        assert_eq!(symbols, [new.symbol()]);
    });
}

#[test]
fn a_file_that_is_saved_during_a_compile_is_named() {
    sandboxed(&[("CXX", "g++-old"), ("CPATH", "{root}/headers")], || {
        write("headers/answer.h", "constexpr int kAnswer = 1;\n");
        write_host_compiler(r#"case "$*" in *host.cu*) echo >> headers/answer.h;; esac"#);
        let kernel = Tiny { prelude: "#include <answer.h>\n", ..PLAIN };
        let message = compiler().unwrap().gather(&[kernel], TARGET).unwrap_err().to_string();
        assert!(message.contains("answer.h: it changed"), "{message}");
    });
}

#[test]
fn cxx_compiles_the_host_half_even_in_an_awkward_cache() {
    sandboxed(&[("CXX", "ccache g++-old"), ("CUTLASS_RS_CACHE", "a$b:c\"d, e")], || {
        write_host_compiler(r#"echo "$*" >> log"#);
        build(&compiler().unwrap(), PLAIN);
        let log = fs::read_to_string("log").unwrap();
        assert!(["device.cu", "host.cu", "kernels.so"].iter().all(|file| log.contains(file)));
    });
}

#[test]
fn threads_compile_the_kernels_that_they_share_once() {
    sandboxed(&[], || {
        let compiler = &compiler().unwrap();
        let gather = |numbers: [u32; 2]| {
            let kernels = numbers.map(|number| Tiny { number, ..PLAIN });
            let units = compiler.gather(&kernels, TARGET).unwrap();
            let is_held = |kernel| units.iter().any(|unit| unit.index_of(kernel).is_some());
            assert!(kernels.iter().all(is_held));
            units
        };
        let mut units = thread::scope(|scope| {
            let start = |numbers| scope.spawn(move || gather(numbers));
            [[0, 1], [1, 2], [1, 0]].map(start).map(|thread| thread.join().unwrap()).concat()
        });
        units.sort_by(|a, b| a.symbol().cmp(b.symbol()));
        units.dedup_by(|a, b| a.symbol() == b.symbol());
        assert_eq!(units.iter().flat_map(Unit::kernels).count(), 3);
    });
}

#[test]
fn what_a_killed_compile_left_is_removed() {
    sandboxed(&[], || {
        let leftovers = ["cache/.partial-a", "cache/kernels/unused/.partial-b"].map(Path::new);
        for folder in leftovers {
            write(folder.join("new/file"), "half");
        }
        write("cache/kernels/unused/.unit.lock", "");
        let lock = fs::File::open("cache/kernels/unused/.unit.lock").unwrap();
        lock.lock().unwrap();
        compiler().unwrap();
        assert_eq!(leftovers.map(Path::exists), [false, true]);
        drop(lock);
        compiler().unwrap();
        assert_eq!(leftovers.map(Path::exists), [false, false]);
    });
}

#[test]
fn cleaning_waits_until_a_build_has_dropped_its_units() {
    sandboxed(&[], || {
        let compiler = compiler().unwrap();
        let unit = build(&compiler, PLAIN);
        let cubin = unit.path(Artifact::Cubin);
        let mut last_read = None;
        let finish_building = || last_read = Some({ unit }.read(Artifact::Cubin).unwrap());
        let freed = Cache::locate().unwrap().clean(finish_building).unwrap();
        assert!(freed > last_read.unwrap().len() as u64 && !cubin.exists());
        assert!(stores(&build(&compiler, PLAIN), 1));
    });
}
