// Small dense algebra. It avoids a threaded BLAS, so that its bits never depend on a thread count,
// and no second thread pool competes for the cores.
#pragma once

#include "runtime/parallel.hpp"

namespace mmdkit {

// Writes the eigenvalues in increasing order.
void compute_eigenvalues(MatrixView<const double> symmetric, double* output);

// Writes each row times the inverse of the Cholesky factor of `gram_matrix`. Returns false unless
// that matrix is positive definite.
bool whiten_rows(MatrixView<const double> gram_matrix, MatrixView<const double> rows,
                 MatrixView<double> output);

// output = a' b
void multiply_transposed(MatrixView<const double> a, MatrixView<const double> b,
                         const ParallelOptions& parallel, MatrixView<double> output);

}  // namespace mmdkit
