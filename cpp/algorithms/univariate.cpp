#include "algorithms/univariate.hpp"

#include "algorithms/kahan_sum.hpp"
#include "simd/vector.hpp"

namespace mmdkit {
namespace {

constexpr Index kBatchSize = 32;

// Runs the recurrence for a batch of assignments, one per lane.
MMDKIT_HOT_LOOP void compute_batch_forms(const SortedSample& sample,
                                         const GroupAssignments& assignments, Range batch,
                                         double fraction, double* output) {
  using Lanes = Eigen::Array<double, kBatchSize, 1>;
  Lanes kernel_sum = Lanes::Zero(), weight_sum = Lanes::Zero(), total = Lanes::Zero(), weight;
  const double decay = sample.decay, first_weight = 1 - fraction, second_weight = -fraction;
  std::uint64_t bits[kBatchSize] = {};
  for (Index word = 0; word < assignments.word_count; ++word) {
    for (Index k = 0; k < batch.size(); ++k) bits[k] = assignments[batch.begin + k][word];
    for (Index bit = 0; bit < std::min<Index>(64, sample.size - word * 64); ++bit) {
      const std::uint64_t mask = std::uint64_t{1} << bit;
      const double step = sample.steps[word * 64 + bit];
      for (Index k = 0; k < kBatchSize; ++k)
        weight[k] = bits[k] & mask ? first_weight : second_weight;
      kernel_sum = kernel_sum * (1 + decay * step) + step * weight_sum;
      total += weight * kernel_sum;
      weight_sum += weight;
    }
  }
  std::copy_n(total.data(), batch.size(), output + batch.begin);
}

void compute_row_sums(const SortedSample& sample, const double* weights, double* output) {
  std::fill_n(output, sample.size, 0.0);
  for (const bool is_forward : {true, false}) {
    KahanSum kernel_sum, weight_sum;
    for (Index k = 1; k < sample.size; ++k) {
      const Index point = is_forward ? k : sample.size - 1 - k;
      weight_sum.add(weights[is_forward ? point - 1 : point + 1]);
      kernel_sum.add(sample.steps[is_forward ? point : point + 1] *
                     (weight_sum.value + sample.decay * kernel_sum.value));
      output[point] += kernel_sum.value;
    }
  }
}

}  // namespace

void compute_univariate_row_sums(const SortedSample& sample, MatrixView<const double> weights,
                                 const ParallelOptions& parallel, MatrixView<double> output) {
  parallel_for_rows(weights.row_count, sample.size, parallel,
                    [&](Index k) { compute_row_sums(sample, weights[k], output[k]); });
}

void compute_univariate_forms(const SortedSample& sample, const GroupAssignments& assignments,
                              double fraction, const ParallelOptions& parallel, double* output) {
  parallel_for_slices(assignments.count, kBatchSize, parallel, [&](Range batch) {
    compute_batch_forms(sample, assignments, batch, fraction, output);
  });
}

}  // namespace mmdkit
