// For two stored symmetric matrices and many permutations p, the sum of A(i, j) B(p(i), p(j)).
#pragma once

#include <array>
#include <cstdint>

#include "simd/buffer.hpp"
#include "tiling/tile_loop.hpp"

namespace mmdkit {

class StoredGramPair {
 public:
  // Permutations are held as 16-bit indices.
  static constexpr Index kMaxRowCount = Index{1} << 16;

  // The loop has two channels and one square block from row 0. Each channel is stored in float32,
  // multiplied by its scale factor.
  StoredGramPair(const TileLoop& loop, const std::array<double, 2>& scale_factors);

  Index get_row_count() const { return row_count_; }

  // Adds one sum per row of `permutations` to `output`. Throws std::invalid_argument if a row is
  // not a permutation.
  void compute_permuted_products(MatrixView<const std::int64_t> permutations,
                                 const ParallelOptions& parallel, double* output) const;

 private:
  Index row_count_, padded_row_count_;
  std::array<Buffer<float>, 2> matrices_;
};

}  // namespace mmdkit
