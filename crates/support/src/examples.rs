//! Parts of the examples that the tests and the benchmark run too. The files stay in their examples,
//! so that a copy of an example's folder is whole.

#[path = "../../../examples/ladder/steps.rs"]
pub mod ladder;
#[path = "../../../examples/tensor_parallel/mlp.rs"]
pub mod tensor_parallel;
