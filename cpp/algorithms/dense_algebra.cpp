#include "algorithms/dense_algebra.hpp"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>

namespace mmdkit {
namespace {

using Matrix = Eigen::MatrixXd;

// A row-major matrix read as column-major, which is its transpose.
Eigen::Map<const Matrix> map_transposed(MatrixView<const double> matrix) {
  return {matrix.data, matrix.column_count, matrix.row_count};
}

Eigen::Map<Matrix> map_transposed(MatrixView<double> matrix) {
  return {matrix.data, matrix.column_count, matrix.row_count};
}

}  // namespace

// These are the steps of SelfAdjointEigenSolver::compute, which would also instantiate the
// eigenvector code, which is slow to compile.
void compute_eigenvalues(MatrixView<const double> symmetric, double* output) {
  Matrix lower = map_transposed(symmetric).triangularView<Eigen::Lower>();
  double scale = lower.cwiseAbs().maxCoeff();
  if (scale == 0) scale = 1;
  lower /= scale;
  const Eigen::Tridiagonalization<Matrix> tridiagonal(lower);
  Eigen::SelfAdjointEigenSolver<Matrix> solver;
  solver.computeFromTridiagonal(tridiagonal.diagonal(), tridiagonal.subDiagonal(),
                                Eigen::EigenvaluesOnly);
  for (Index k = 0; k < symmetric.row_count; ++k) output[k] = solver.eigenvalues()[k] * scale;
}

bool whiten_rows(MatrixView<const double> gram_matrix, MatrixView<const double> rows,
                 MatrixView<double> output) {
  const Eigen::LLT<Matrix> cholesky(map_transposed(gram_matrix));
  if (cholesky.info() != Eigen::Success) return false;
  if (rows.row_count > 0) map_transposed(output) = cholesky.matrixL().solve(map_transposed(rows));
  return true;
}

void multiply_transposed(MatrixView<const double> a, MatrixView<const double> b,
                         const ParallelOptions& parallel, MatrixView<double> output) {
  constexpr Index kRowsPerTask = 192;
  parallel_for_slices(output.row_count, kRowsPerTask, parallel, [&](Range rows) {
    map_transposed(output).middleCols(rows.begin, rows.size()).noalias() =
        map_transposed(b) * map_transposed(a).middleRows(rows.begin, rows.size()).transpose();
  });
}

}  // namespace mmdkit
