// For symmetric matrices A and B and every t, the sum of A(i, j) B(p(i), p(j)) over i != j, where
// p(i) = i ^ (t & masks[i]). All t together take one pass over the pairs.
#pragma once

#include <cstdint>
#include <span>

#include "reductions/sums.hpp"

namespace mmdkit {

// The smallest band_size; it holds whole vectors and whole panels on every CPU.
constexpr Index kMinBandSize = 64;

struct XorProductsRequest {
  // One value 2^k - 1 per row, non-increasing, and constant on each aligned segment of 2^k rows.
  std::span<const std::int64_t> masks;
  // Each channel is multiplied by its factor, and then transformed in float32.
  std::span<const double> scale_factors;
  Index first_channel_count;  // these channels are the matrices A, and the others the matrices B
  Index band_size;            // the rows of a task; a power of two that divides the chunk size
  double* output;             // zeros, indexed [A channel][B channel][t], for t <= masks[0]
};

// The loop has one upper block of all rows. Its chunk size is a power of two above masks[0].
// `sums` has two totals per product: over the pairs that the pass visits in one order, and over
// those that it visits in both, which therefore count twice.
void compute_xor_products(const TileLoop& loop, const SumsRequest& sums,
                          const XorProductsRequest& request);

}  // namespace mmdkit
