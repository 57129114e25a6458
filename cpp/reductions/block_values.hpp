// The entries of one block in column-major order. An upper or diagonal block lists only the
// entries of its shape.
#pragma once

#include "tiling/tile_loop.hpp"

namespace mmdkit {

// The number of entries in the first `column_count` columns of `block`.
inline Index count_block_entries(const Block& block, Index column_count) {
  if (block.shape == BlockShape::kUpper) return column_count * (column_count - 1) / 2;
  return block.shape == BlockShape::kDiagonal ? column_count : column_count * block.rows.size();
}

// The loop has one block and one part. `output` is [channel][entry].
void evaluate_block(const TileLoop& loop, MatrixView<double> output);

}  // namespace mmdkit
