// The cross term of the distance covariance of two scalar variables, by merge sort.
#pragma once

#include "runtime/parallel.hpp"

namespace mmdkit {

// The sum over pairs i < j of (x[j] - x[i]) |y[j] - y[i]|, for x in increasing order.
double compute_distance_products(const double* x, const double* y, Index size,
                                 const ParallelOptions& parallel);

}  // namespace mmdkit
