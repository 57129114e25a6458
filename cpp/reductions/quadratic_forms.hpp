// For every assignment z, the sum over pairs of w[i] w[j] k(i, j), where w = z - fraction.
#pragma once

#include "random/assignments.hpp"
#include "reductions/sums.hpp"

namespace mmdkit {

struct QuadraticFormsRequest {
  GroupAssignments assignments;
  double fraction;
  double scale_factor;  // a power of two that brings the tiles into float32's range
  Index channel_count;
  double* output;  // [channel][assignment]
};

// Computes `sums` from the same tiles.
void compute_quadratic_forms(const TileLoop& loop, const SumsRequest& sums,
                             const QuadraticFormsRequest& request);

// For one stored matrix of `size` rows, on the calling thread. `upper` has the entries above the
// diagonal in column-major order.
void compute_stored_quadratic_forms(const double* upper, Index size,
                                    const QuadraticFormsRequest& request);

}  // namespace mmdkit
