// The outputs of compute_sums, which other reductions compute in the same pass.
#pragma once

#include "bindings/validation.hpp"
#include "reductions/sums.hpp"

namespace mmdkit {

using KernelProducts = std::vector<KernelProduct>;

inline void check_products(const char* name, const KernelProducts& products, Index channel_count) {
  for (const KernelProduct& product : products) {
    require(!product.empty() && std::ssize(product) <= kMaxProductFactors,
            "each product in {} must have 1 to {} factors, got {}", name, kMaxProductFactors,
            product);
    for (const Index kernel : product) {
      require(kernel >= 0 && kernel < channel_count,
              "each kernel index in {} must be in range({}), got {}", name, channel_count, kernel);
    }
  }
}

// A validated SumsRequest and the arrays that it points to. A reduction that divides its blocks
// has `totals_per_block` totals for each.
struct SumsOutput {
  SumsOutput(const TileLoop& loop, KernelProducts total_products, KernelProducts row_products,
             Index totals_per_block = 1)
      : request(create_request(loop, std::move(total_products), std::move(row_products),
                               totals_per_block)),
        totals(allocate_zeros({std::ssize(request.total_products), request.block_count})),
        row_sum_totals(allocate_zeros({std::ssize(request.row_products), request.block_count})),
        row_sums(allocate_zeros(
            {std::ssize(request.row_products), request.output_count, request.row_count})) {
    request.totals = totals.mutable_data();
    request.row_sum_totals = row_sum_totals.mutable_data();
    request.row_sums = row_sums.mutable_data();
  }

  static SumsRequest create_request(const TileLoop& loop, KernelProducts total_products,
                                    KernelProducts row_products, Index totals_per_block) {
    check_products("totals", total_products, loop.count_channels());
    check_products("row_sums", row_products, loop.count_channels());
    Index output_count = 0;
    for (const Block& block : loop.grid.get_blocks()) {
      require(block.shape != BlockShape::kDiagonal,
              "sums do not support BlockShape.DIAGONAL; use evaluate_block");
      if (row_products.empty()) continue;
      output_count = std::max({output_count, block.row_output + 1, block.column_output + 1});
    }
    return {.total_products = std::move(total_products),
            .row_products = std::move(row_products),
            .block_count = totals_per_block * std::ssize(loop.grid.get_blocks()),
            .output_count = output_count,
            .row_count = loop.sources[0].row_count};
  }

  SumsRequest request;
  FloatArray totals, row_sum_totals, row_sums;
};

}  // namespace mmdkit
