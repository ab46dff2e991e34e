//! What crosses to the small kernels between a layer's products. It has a header of its own, so that
//! a change here leaves the other kernels' cache alone.

pub(crate) use ffi::{NormArguments, RoutingArguments};

#[cxx::bridge(namespace = "cutlass_rs")]
mod ffi {
    extern "C++" {
        include!("cutlass-rs/src/runtime/abi/structs.rs.h");

        type Matrix = crate::runtime::abi::Matrix;
        type QuantizerArguments = crate::runtime::abi::QuantizerArguments;
    }

    /// An address of zero is a matrix that the call lacks.
    #[derive(Default)]
    struct NormArguments {
        input: Matrix,
        residual: Matrix,
        sum: Matrix,
        output: Matrix,
        weight: u64,
        rows: i32,
        columns: i32,
        epsilon: f32,
        /// Its input is not read.
        quantizer: QuantizerArguments,
    }

    #[derive(Default)]
    struct RoutingArguments {
        logits: Matrix,
        /// A row for each token, and one for each route.
        by_token: Matrix,
        by_expert: Matrix,
        /// Each of these has `top_k` entries for each token.
        route_experts: u64,
        route_rows: u64,
        route_weights: u64,
        offsets: u64,
        tokens: i32,
        experts: i32,
        top_k: i32,
        columns: i32,
        renormalizes: bool,
    }
}
