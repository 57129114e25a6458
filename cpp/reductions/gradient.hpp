// The gradient, with respect to the rows, of the sum over pairs of weight(i, j) k(i, j).
#pragma once

#include <span>

#include "tiling/tile_loop.hpp"

namespace mmdkit {

struct GradientRequest {
  std::span<const double> block_weights;
  Range gradient_range;  // each side of a block is inside it or outside it
  double* block_totals;  // each block's unweighted sum of k
  double* gradient;      // [row in gradient_range][coordinate]
};

// The loop's first source has one kernel, whose centering is ignored. Each further source has one
// channel, and their product weights the pairs.
void compute_gradient(TileLoop loop, const GradientRequest& request);

}  // namespace mmdkit
