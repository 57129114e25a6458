// Sums of channels and of their products: over whole blocks, and along rows.
#pragma once

#include <vector>

#include "tiling/tile_loop.hpp"

namespace mmdkit {

// Channels to multiply entry by entry: {0} is K, {0, 0} is K squared, {0, 1} is K times L.
using KernelProduct = std::vector<Index>;
constexpr Index kMaxProductFactors = 3;

// The sums are added to the outputs.
struct SumsRequest {
  std::vector<KernelProduct> total_products = {}, row_products = {};
  Index block_count = 0, output_count = 0, row_count = 0;
  double* totals = nullptr;          // [total product][block]
  double* row_sum_totals = nullptr;  // [row product][block]
  double* row_sums = nullptr;        // [row product][output][row]
};

void compute_sums(const TileLoop& loop, const SumsRequest& request);

}  // namespace mmdkit
