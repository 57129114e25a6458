// The Gaussian kernel of one numeric column: its median bandwidth, and features that approximate
// it.
#pragma once

#include <span>

#include "simd/buffer.hpp"

namespace mmdkit {

// Returns the median of the positive differences of ascending values, to 7 digits, or 0 if there
// are none.
double compute_median_difference(std::span<const double> sorted_values);

struct FactorOptions {
  Index max_rank;
  double tolerance;  // of the residual's trace, relative to that of the centered Gram matrix
};

// A partial Cholesky factor F of the Gram matrix: k(i, j) is about the sum of F[a][i] F[a][j].
class CholeskyFactor {
 public:
  void compute(std::span<const double> values, double bandwidth, FactorOptions options);

  Index get_rank() const { return rank_; }
  const double* get_feature(Index index) const { return features_.data() + index * stride_; }

 private:
  Index rank_ = 0, stride_ = 0;
  Buffer<double> features_, residuals_;
};

}  // namespace mmdkit
