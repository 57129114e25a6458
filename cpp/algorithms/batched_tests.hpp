// Many small two-sample permutation tests, one per task, each on its stored Gram matrix.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/specification.hpp"
#include "runtime/parallel.hpp"
#include "tiling/rows.hpp"

namespace mmdkit {

struct BatchedTestsRequest {
  std::span<const RowSet> problems;  // two arrays each, of at least two rows
  const std::uint64_t* seeds;        // one per problem
  Kernel kernel;                     // one factor, whose values all have one sign
  // Whether the kernel sees distances in units of each problem's median positive distance.
  bool uses_median;
  Index draw_count;

  // One value per problem.
  double* statistics;  // the unbiased MMD^2, or NaN if the distances or the kernel underflow
  std::int64_t* exceedance_counts;  // the draws at least as large, added to the initial values
  double* serial_scores;            // the largest of several z-scores of serial correlation
};

void run_batched_tests(const BatchedTestsRequest& request, const ParallelOptions& parallel);

}  // namespace mmdkit
