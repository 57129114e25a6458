// The smallest entries in each row of a Gram matrix: the nearest neighbors, if they are distances.
#pragma once

#include <cstdint>

#include "tiling/tile_loop.hpp"

namespace mmdkit {

constexpr std::int64_t kNoNeighbor = -1;

// One list per row, ascending by distance, then by the neighbor's tie key, then by its index.
// Unused entries come last, with an infinite distance and the index kNoNeighbor.
struct NeighborLists {
  MatrixView<double> distances;
  MatrixView<std::int64_t> indices;
  const double* tie_keys;  // one per row
};

// Entry (i, j) of a block is a candidate for list i if the block has a row output, and for list j
// if it has a column output. The loop has one channel, and no diagonal block.
void merge_neighbors(const TileLoop& loop, const NeighborLists& lists);

}  // namespace mmdkit
