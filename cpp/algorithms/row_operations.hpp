// Single passes over a set of rows.
#pragma once

#include "runtime/parallel.hpp"
#include "tiling/bins.hpp"
#include "tiling/rows.hpp"

namespace mmdkit {

// Each row's inner product with `direction`. Its rounding does not depend on the row's index.
void project_rows(const RowSet& rows, const double* direction, double* output);

// Adds to output[b] each column's sum over the rows of bin b, and then their sum of squared norms,
// which is all that the linear kernel needs. The bins cover the rows.
void compute_column_sums(RowSet rows, const Bins& bins, const ParallelOptions& parallel,
                         MatrixView<double> output);

}  // namespace mmdkit
