//! Which elements share a scale, and where cuBLASLt looks for it.

/// The values are those of `cublasLtMatmulMatrixScale_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScaleMode {
    /// One `f32`.
    Tensor = 0,
    /// An E4M3 for each 16 elements of a row.
    Nvfp4 = 1,
    /// An E8M0 for each 32 elements of a row.
    Mx = 2,
    /// An `f32` for each row.
    Rows = 3,
    /// An `f32` for each 128 elements of a row. The rows must be a multiple of 4.
    Groups = 4,
    /// An `f32` for each 128×128 block.
    Blocks = 5,
}

impl ScaleMode {
    /// The rows and the columns that share a scale.
    pub fn block(self) -> [usize; 2] {
        match self {
            Self::Tensor => [usize::MAX; 2],
            Self::Nvfp4 => [1, 16],
            Self::Mx => [1, 32],
            Self::Rows => [1, usize::MAX],
            Self::Groups => [1, 128],
            Self::Blocks => [128, 128],
        }
    }

    /// The rows and the columns of a matrix's scales.
    pub fn grid(self, rows: usize, cols: usize) -> [usize; 2] {
        let [height, width] = self.block();
        [rows.div_ceil(height), cols.div_ceil(width)]
    }

    /// Puts the row-major scales of a `rows`×`cols` matrix in cuBLASLt's order. Padding is zero.
    pub fn lay_out<T: Copy + Default>(self, plain: &[T], rows: usize, cols: usize) -> Vec<T> {
        let [rows, groups] = self.grid(rows, cols);
        let padded_groups = groups.next_multiple_of(4);
        let len = match self {
            Self::Tensor | Self::Rows | Self::Groups => rows * groups,
            Self::Blocks => rows * padded_groups,
            Self::Nvfp4 | Self::Mx => rows.next_multiple_of(128) * padded_groups,
        };
        let place = |row: usize, group: usize| match self {
            Self::Tensor | Self::Rows | Self::Groups => group * rows + row,
            Self::Blocks => row * padded_groups + group,
            Self::Nvfp4 | Self::Mx => {
                let tile = row / 128 * (padded_groups / 4) + group / 4;
                tile * 512 + row % 32 * 16 + row % 128 / 32 * 4 + group % 4
            }
        };
        let mut scales = vec![T::default(); len];
        for (index, &scale) in plain.iter().enumerate() {
            scales[place(index / groups, index % groups)] = scale;
        }
        scales
    }
}
