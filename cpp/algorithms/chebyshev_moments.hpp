// Sums of products of Chebyshev polynomials, which determine a smooth kernel's sums in a box.
#pragma once

#include <span>

#include "runtime/parallel.hpp"
#include "tiling/bins.hpp"
#include "tiling/rows.hpp"

namespace mmdkit {

// One column's polynomials T_0 ... T_(term_count - 1), of t = (value - center) / half_width.
struct ChebyshevAxis {
  double center, half_width;
  Index term_count;
};

// Adds to output[b] the sums over the rows of bin b of every product of one polynomial per column,
// with the last column's degree varying fastest. The bins cover the rows. Each row's products are
// multiplied by its entry of `weights`, unless that is null.
void compute_chebyshev_moments(const RowSet& rows, const double* weights, const Bins& bins,
                               std::span<const ChebyshevAxis> axes, const ParallelOptions& parallel,
                               MatrixView<double> output);

}  // namespace mmdkit
