#include "algorithms/column_features.hpp"

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

#include "kernels/evaluator.hpp"
#include "simd/vector.hpp"
#include "tiling/geometry.hpp"

namespace mmdkit {
namespace {

using VectorMap = Eigen::Map<Eigen::ArrayXd>;

// Calls visit(i, j) for each j, with the lowest i for which values[j] - values[i] <= limit.
template <class Visit>
void visit_windows(std::span<const double> values, double limit, const Visit& visit) {
  for (Index i = 0, j = 0; j < std::ssize(values); ++j) {
    while (i < j && values[j] - values[i] > limit) ++i;
    visit(i, j);
  }
}

Index count_close_pairs(std::span<const double> values, double limit) {
  Index count = 0;
  visit_windows(values, limit, [&](Index i, Index j) { count += j - i; });
  return count;
}

// Returns the index at which the cumulative sum of `weights` exceeds `target`.
Index find_cumulative_index(const VectorMap& weights, double target) {
  constexpr Index kStep = kPanelRows<double>;
  Index index = 0;
  for (; index < weights.size(); index += kStep) {
    const double sum = weights.segment<kStep>(index).sum();
    if (sum > target) break;
    target -= sum;
  }
  for (; index < weights.size(); ++index) {
    if ((target -= weights[index]) < 0) return index;
  }
  weights.maxCoeff(&index);  // rounding left the target above the total
  return index;
}

}  // namespace

double compute_median_difference(std::span<const double> values) {
  const Index size = std::ssize(values), zero_count = count_close_pairs(values, 0);
  const Index positive_count = size * (size - 1) / 2 - zero_count;
  if (positive_count == 0) return 0;
  // Bisects the bit patterns, which are ordered as the values are, for a limit that covers the
  // lower median.
  constexpr std::uint64_t kResolution = std::uint64_t{1} << 28;
  const Index target_count = zero_count + (positive_count + 1) / 2;
  std::uint64_t low = 0, high = std::bit_cast<std::uint64_t>(values.back() - values.front());
  Index high_count = zero_count + positive_count;
  while (high - low > kResolution && high_count > target_count) {
    const std::uint64_t middle = low + (high - low) / 2;
    const Index count = count_close_pairs(values, std::bit_cast<double>(middle));
    if (count < target_count) {
      low = middle;
    } else {
      high = middle;
      high_count = count;
    }
  }
  double below = 0, above = std::numeric_limits<double>::infinity();
  visit_windows(values, std::bit_cast<double>(high), [&](Index i, Index j) {
    below = std::max(below, values[j] - values[i]);
    if (i > 0) above = std::min(above, values[j] - values[i - 1]);
  });
  return positive_count % 2 || high_count > target_count ? below : below / 2 + above / 2;
}

// Pivots are chosen in proportion to the residual diagonal, by a fixed sequence. The largest
// residual would spend the rank on outliers.
void CholeskyFactor::compute(std::span<const double> values, double bandwidth,
                             FactorOptions options) {
  constexpr Index kSliceSize = 512;  // the new feature's slice stays in L1
  constexpr double kMinResidual = 1e-12, kMaxSquaredDistance = 1e3;
  const Kernel gaussian{
      {Term{1, {{Metric::kSquaredEuclidean, ProfileKind::kExponential, 0.5, 1, 0}}}}};
  const KernelEvaluator evaluator({&gaussian, 1}, false);
  const Index size = std::ssize(values);
  stride_ = round_up(size, kPanelRows<double>);
  residuals_.assign(stride_, 0.0);
  std::fill_n(residuals_.begin(), size, 1.0);

  double trace = double(size), centered_trace = trace;
  for (rank_ = 0; rank_ < options.max_rank && trace > options.tolerance * centered_trace; ++rank_) {
    features_.resize(std::max<Index>(std::ssize(features_), (rank_ + 1) * stride_));
    const double fraction = std::fmod(0.5 + double(rank_) * std::numbers::phi, 1.0);
    const Index pivot = find_cumulative_index({residuals_.data(), stride_}, fraction * trace);
    const double scale = 1 / std::sqrt(residuals_[pivot]);
    double sum = 0;
    trace = 0;
    for (Index start = 0; start < size; start += kSliceSize) {
      const Index count = std::min(kSliceSize, size - start);
      VectorMap feature(&features_[rank_ * stride_ + start], count);
      VectorMap residuals(&residuals_[start], count);
      const Eigen::Map<const Eigen::ArrayXd> slice(&values[start], count);
      feature = ((slice - values[pivot]) * (1 / bandwidth)).square().min(kMaxSquaredDistance);
      evaluator.evaluate_channels<double>({feature.data()}, round_up(count, kPanelRows<double>),
                                          feature.data(), 0, nullptr, nullptr);
      for (Index k = 0; k < rank_; ++k) {
        feature -= get_feature(k)[pivot] * VectorMap(&features_[k * stride_ + start], count);
      }
      feature *= scale;
      for (Index row = 0; row < count; ++row) {
        const double residual = residuals[row] - feature[row] * feature[row];
        residuals[row] = residual > kMinResidual ? residual : 0;
      }
      sum += feature.sum();
      trace += residuals.sum();
    }
    centered_trace = std::max(centered_trace - sum * sum / double(size), 0.0);
  }
}

}  // namespace mmdkit
