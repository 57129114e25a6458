// The product of each channel's Gram matrix and a dense matrix.
#pragma once

#include "tiling/tile_loop.hpp"

namespace mmdkit {

// Entry (i, j) of a block adds k(i, j) matrix[j] to row i if the block has a row output, and
// k(i, j) matrix[i] to row j if it has a column output. `output` is [channel][row][column].
void multiply_gram(const TileLoop& loop, MatrixView<const double> matrix, double* output);

}  // namespace mmdkit
