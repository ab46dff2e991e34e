//! What a router refuses.

use cutlass_rs::half::bf16;
use cutlass_rs::{MatMut, MatRef, Result, Router};

use crate::recorder::{assert_refused, buffer, context, journal, vector};

#[derive(Clone, Copy)]
struct Sizes {
    experts: usize,
    top_k: usize,
    rows: usize,
    offsets: usize,
    routes_bytes: usize,
}

/// Those for 5 tokens.
const GOOD: Sizes = Sizes { experts: 8, top_k: 2, rows: 10, offsets: 9, routes_bytes: 120 };

/// It returns the number of launches.
fn dispatch(Sizes { experts, top_k, rows, offsets, routes_bytes }: Sizes) -> Result<usize> {
    let gpu = context(90);
    let router = Router::builder::<bf16>().build(&gpu)?;
    let (input, mut output) = (buffer(&gpu, 1 << 50), buffer(&gpu, 2 << 50));
    let (mut offsets, mut routes) =
        (vector(&gpu, 3 << 50, offsets), vector(&gpu, 4 << 50, routes_bytes));
    let (logits, tokens) =
        (MatRef::row_major(&input, 5, experts)?, MatRef::row_major(&input, 5, 64)?);
    journal();
    let call = router.dispatch(logits, top_k, tokens, MatMut::row_major(&mut output, rows, 64)?);
    call.launch(&mut offsets, &mut routes, &gpu.default_stream())?;
    Ok(journal().iter().filter(|line| line.starts_with("launch")).count())
}

#[test]
fn a_dispatch_is_three_launches() -> Result<()> {
    assert_eq!(Router::routes_bytes(5, 2), GOOD.routes_bytes);
    assert_eq!(dispatch(GOOD)?, 3);
    Ok(())
}

#[test]
fn a_bad_dispatch_names_its_fault() {
    for (sizes, message) in [
        (Sizes { top_k: 0, ..GOOD }, "top_k must be from 1 to 32, and is 0"),
        (Sizes { experts: 1, ..GOOD }, "top_k must be from 1 to 1, and is 2"),
        (Sizes { rows: 9, ..GOOD }, "the output has 9 rows, and needs 10"),
        (Sizes { offsets: 8, ..GOOD }, "the offset buffer has 8 elements, and needs 9"),
        (Sizes { routes_bytes: 119, ..GOOD }, "the buffer of routes has 119 bytes, and needs 120"),
        (
            Sizes { experts: 4097, ..GOOD },
            "the matrix of logits has 4097 columns, and this kernel takes at most 4096",
        ),
    ] {
        assert_refused(dispatch(sizes), message);
    }
}
