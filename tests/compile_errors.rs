//! What must not compile, and what the compiler then says. `TRYBUILD=overwrite` updates the snapshots.

#[test]
fn snapshots() {
    let cases = trybuild::TestCases::new();
    // With a passing case trybuild builds rather than checks, and only a build evaluates generic constants.
    cases.pass("tests/ui/legal.rs");
    cases.compile_fail("tests/ui/refused_*.rs");
}
