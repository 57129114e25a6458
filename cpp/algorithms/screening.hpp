// Permutation tests of HSIC between many variables and one target, from explicit features.
#pragma once

#include <cstdint>
#include <span>

#include "algorithms/column_features.hpp"
#include "runtime/parallel.hpp"

namespace mmdkit {

struct ScreenedVariable {
  // With a positive bandwidth, one column whose Gaussian kernel is factored. Otherwise features.
  MatrixView<const double> values;
  double bandwidth;
  const std::int64_t* target_rows;  // the target's row for each row; null if they are the same
  std::uint64_t seed;
};

struct ScreeningRequest {
  std::span<const ScreenedVariable> variables;  // of at least four rows each
  MatrixView<const double> target_features;
  FactorOptions factor_options;
  Index draw_count;  // at least; it is rounded up to whole cosets

  // One value per variable.
  double* statistics;  // the unbiased HSIC, normalized
  double* pvalues;     // of the biased HSIC
};

void screen_variables(const ScreeningRequest& request, const ParallelOptions& parallel);

}  // namespace mmdkit
