// Sorted scalars z, under a kernel whose sums obey a first-order recurrence.
//
// With k(r) = exp(-r / h) - 1, or k(r) = -r, let R[i] be the sum over j < i of w[j] k(z[i] - z[j])
// and C[i] the sum over j < i of w[j]. Then R[i] = R[i-1] + k(z[i] - z[i-1]) (C[i] + decay R[i-1]),
// where decay is 1 for the first kernel and 0 for the second.
#pragma once

#include "random/assignments.hpp"

namespace mmdkit {

struct SortedSample {
  const double* steps;  // k between each point and its predecessor; steps[0] is 0
  Index size;
  double decay;
};

// output[s][i] = the sum over j != i of weights[s][j] k(i, j)
void compute_univariate_row_sums(const SortedSample& sample, MatrixView<const double> weights,
                                 const ParallelOptions& parallel, MatrixView<double> output);

// output[assignment] = the sum over pairs i < j of w[i] w[j] k(i, j), where w = bits - fraction
void compute_univariate_forms(const SortedSample& sample, const GroupAssignments& assignments,
                              double fraction, const ParallelOptions& parallel, double* output);

}  // namespace mmdkit
