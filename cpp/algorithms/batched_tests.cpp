#include "algorithms/batched_tests.hpp"

#include <array>
#include <cmath>
#include <limits>
#include <memory>

#include "algorithms/selection.hpp"
#include "reductions/block_values.hpp"
#include "reductions/quadratic_forms.hpp"
#include "simd/buffer.hpp"
#include "simd/vector.hpp"
#include "tiling/geometry.hpp"

namespace mmdkit {
namespace {

// Each task evaluates its Gram matrix again, which costs as much as a few hundred draws.
constexpr Index kDrawsPerTask = 1 << 14, kDrawsPerBatch = 1 << 9;
constexpr double kMinMagnitude = 1e-280;
// The correlation times that the serial scores target, as fractions of the sample's rows.
constexpr std::array kCorrelationTimes{0.0, 0.03, 0.2};

using Vector = Eigen::ArrayXd;
using SerialScores = Eigen::Array<double, kCorrelationTimes.size(), 1>;

// Returns the values of ranks `rank` and `rank + 1` among nonnegative `values`. Both must exist.
std::pair<double, double> select_adjacent_ranks(std::span<const double> values, Index rank,
                                                std::array<Buffer<double>, 2>& scratch) {
  // The margin is over two standard errors of a rank in the sample.
  constexpr Index kSampleSize = 100, kMargin = 12;
  for (Buffer<double>& buffer : scratch) buffer.resize(values.size());
  int pass = 0;
  for (; std::ssize(values) > 4 * kSampleSize; pass ^= 1) {
    const Index size = std::ssize(values), center = rank * kSampleSize / size;
    std::array<double, kSampleSize> sample;
    for (Index k = 0; k < kSampleSize; ++k) sample[k] = values[k * size / kSampleSize];
    std::ranges::sort(sample);
    const double low = sample[std::max<Index>(center - kMargin, 0)];
    const double high = sample[std::min(center + kMargin, kSampleSize - 1)];
    const RangeCounts counts = count_range(values, low, high);
    const Index inner_rank = rank - counts.below_count;
    if (inner_rank < 0 || inner_rank + 1 >= counts.inside_count || counts.inside_count == size) {
      break;
    }
    copy_range(values, low, high, scratch[pass].data());
    values = {scratch[pass].data(), static_cast<std::size_t>(counts.inside_count)};
    rank = inner_rank;
  }
  double *const begin = scratch[pass].data(), *const end = std::ranges::copy(values, begin).out;
  std::nth_element(begin, begin + rank, end);
  return {begin[rank], *std::min_element(begin + rank + 1, end)};
}

// The u for which k(i, j) - u[i] - u[j] has zero sums over j != i, given those of k.
Vector compute_centering_offsets(const Vector& row_sums) {
  const double count = double(row_sums.size());
  return (row_sums - row_sums.sum() / (2 * (count - 1))) / (count - 2);
}

// One thread's Gram matrix. The smaller sample is first, as group assignments prefer.
class StoredProblem {
 public:
  explicit StoredProblem(const BatchedTestsRequest& request)
      : request_(request), evaluator_({&request.kernel, 1}, false) {}

  // Returns false if the distances or the kernel's values underflow.
  bool load(RowSet rows) {
    if (rows.arrays[0].row_count > rows.arrays[1].row_count) std::ranges::reverse(rows.arrays);
    m_ = rows.arrays[0].row_count;
    n_ = rows.arrays[1].row_count;
    block_ = {{0, m_ + n_}, {0, m_ + n_}, BlockShape::kUpper};
    const Index entry_count = count_block_entries(block_, m_ + n_);
    upper_.resize(round_up(entry_count, kPanelRows<double>));
    std::fill(upper_.begin() + entry_count, upper_.end(), 0.0);

    const Metric metric = evaluator_.get_metrics()[0].metric;
    const Factor identity{metric, ProfileKind::kPower, 1, 1, 0};
    const GramSource source{.row_count = m_ + n_,
                            .channel_count = 1,
                            .rows = std::move(rows),
                            .kernels = {Kernel{{Term{1, {identity}}}}}};
    evaluate_block({{source}, Grid({block_}, round_up(m_ + n_, kChunkSizeStep), 0, 1), false, {}},
                   {upper_.data(), 1, entry_count});
    Eigen::Map<Vector> entries(upper_.data(), entry_count);
    if (request_.uses_median) {
      const double median = compute_median(entry_count, metric == Metric::kSquaredEuclidean);
      if (median < kMinMagnitude) return false;
      entries *= 1 / median;
    }
    evaluator_.evaluate_channels<double>({upper_.data()}, std::ssize(upper_), upper_.data(), 0,
                                         nullptr, nullptr);
    raw_squares_ = 2 * entries.square().sum();
    sum_rows();
    return raw_squares_ > kMinMagnitude && raw_squares_ < 1 / kMinMagnitude;
  }

  double compute_statistic() const {
    const double m = double(m_), n = double(n_);
    return within_sums_.head(m_).sum() / (m * (m - 1)) +
           within_sums_.tail(n_).sum() / (n * (n - 1)) - across_sums_.sum() / (m * n);
  }

  double compute_serial_score() {
    const SerialScores x = score_sample({0, m_}), y = score_sample({m_, m_ + n_});
    return x.max(y).max((x + y) * std::sqrt(0.5)).maxCoeff();
  }

  // Centers the matrix, after which MMD^2 is an increasing function of the quadratic form.
  Index count_exceedances(std::uint64_t seed, Range draws) {
    const Index size = m_ + n_, word_count = ceil_div(size, 64);
    const Vector offsets = compute_centering_offsets(within_sums_ + across_sums_);
    double squares = 0;
    for (Index j = 1; j < size; ++j) {
      squares += 2 * (get_column(j) -= offsets.head(j) + offsets[j]).square().sum();
    }
    const double fraction = double(m_) / double(size);
    const double unit_deviation = fraction * (1 - fraction) * std::sqrt(0.5);
    const double scale_factor = std::ldexp(1.0, -std::ilogb(raw_squares_) / 2);

    Index exceedance_count = 0;
    for (Index batch = 0; batch * kDrawsPerBatch < draws.size(); ++batch) {
      // The observed assignment is first in each batch, so it is rounded as the draws are.
      const Range slice = draws.get_slice(batch, kDrawsPerBatch);
      const Index count = slice.size() + 1;
      bits_.assign(count * word_count, 0);
      for (Index unit = 0; unit < m_; ++unit) bits_[unit / 64] |= std::uint64_t{1} << unit % 64;
      generate_assignments(seed, slice.begin, size, m_, {},
                           {bits_.data() + word_count, slice.size(), word_count});
      forms_.setZero(count);
      compute_stored_quadratic_forms(
          upper_.data(), size,
          {{bits_.data(), count, word_count}, fraction, scale_factor, 1, forms_.data()});
      // The rounding errors of compute_tie_tolerance in _resampling/pvalues.py.
      const double tolerance =
          1e-6 * (std::abs(forms_[0]) + unit_deviation * std::sqrt(squares * double(m_))) +
          1e-14 * unit_deviation * std::sqrt(raw_squares_) * double(m_);
      exceedance_count += (forms_.tail(slice.size()) >= forms_[0] - tolerance).count();
    }
    return exceedance_count;
  }

 private:
  Eigen::Map<Vector> get_column(Index column) {
    return {upper_.data() + count_block_entries(block_, column), column};
  }

  // Returns the metric at the median positive distance, or 0 if there is none.
  double compute_median(Index entry_count, bool is_squared) {
    const std::span<const double> values(upper_.data(), entry_count);
    const Index positive_count = entry_count - std::ranges::count(values, 0.0);
    if (positive_count < 2) return 0;
    const auto [low, high] =
        select_adjacent_ranks(values, entry_count - 1 - positive_count / 2, scratch_);
    if (positive_count % 2) return low;
    return is_squared ? std::pow((std::sqrt(low) + std::sqrt(high)) / 2, 2) : (low + high) / 2;
  }

  void sum_rows() {
    within_sums_.setZero(m_ + n_);
    across_sums_.setZero(m_ + n_);
    for (Index j = 1; j < m_ + n_; ++j) {
      const Index start = j < m_ ? 0 : m_;
      const auto within = get_column(j).tail(j - start), across = get_column(j).head(start);
      within_sums_.segment(start, j - start) += within;
      within_sums_[j] += within.sum();
      across_sums_.head(start) += across;
      across_sums_[j] += across.sum();
    }
  }

  // Each score is the sum of decay^lag times the centered kernel over the sample's pairs, divided
  // by its standard deviation over all orders of the rows.
  SerialScores score_sample(Range rows) {
    const Index size = rows.size();
    SerialScores scores = SerialScores::Zero();
    if (size < 4) return scores;
    const Vector offsets = compute_centering_offsets(within_sums_.segment(rows.begin, size));
    Vector lag_sums = Vector::Zero(size), centered(size), weight_sums(size);
    double squares = 0;
    for (Index j = 1; j < size; ++j) {
      centered.head(j) = get_column(rows.begin + j).tail(j) - offsets.head(j) - offsets[j];
      lag_sums.tail(j) += centered.head(j);  // lag l is at index size - l
      squares += centered.head(j).square().sum();
    }
    if (squares == 0) return scores;
    for (Index k = 0; k < scores.size(); ++k) {
      const double time = kCorrelationTimes[k] * double(size), decay = time / (time + 1);
      double weight = 1, weight_squares = 0;
      weight_sums.setZero();
      for (Index lag = 1; lag < size; ++lag, weight *= decay) {
        scores[k] += weight * lag_sums[size - lag];
        weight_squares += weight * weight * double(size - lag);
        weight_sums[lag] = weight_sums[lag - 1] + weight;
      }
      const Vector row_sums = weight_sums + weight_sums.reverse();
      weight_squares -= (row_sums * compute_centering_offsets(row_sums)).sum();
      scores[k] /= std::sqrt(2 * squares * weight_squares / double(size * (size - 3)));
    }
    return scores;
  }

  const BatchedTestsRequest& request_;
  KernelEvaluator evaluator_;
  Index m_ = 0, n_ = 0;
  Block block_;
  Buffer<double> upper_;
  double raw_squares_ = 0;
  Vector within_sums_, across_sums_, forms_;  // sums per row, over its own sample and the other
  std::array<Buffer<double>, 2> scratch_;
  std::vector<std::uint64_t> bits_;
};

}  // namespace

void run_batched_tests(const BatchedTestsRequest& request, const ParallelOptions& parallel) {
  const Index slice_count = ceil_div(request.draw_count, kDrawsPerTask);
  parallel_for(std::ssize(request.problems) * slice_count, parallel, [&]() -> Worker {
    return [&, problem = std::make_shared<StoredProblem>(request)](Index task) -> Merge {
      const Index index = task / slice_count, slice = task % slice_count;
      const bool is_valid = problem->load(request.problems[index]);
      if (slice == 0) {
        request.statistics[index] =
            is_valid ? problem->compute_statistic() : std::numeric_limits<double>::quiet_NaN();
        request.serial_scores[index] = is_valid ? problem->compute_serial_score() : 0;
      }
      if (!is_valid) return {};
      // Draw 0 is the observed assignment, as in a single test.
      const Range draws = Range{1, request.draw_count + 1}.get_slice(slice, kDrawsPerTask);
      const Index count = problem->count_exceedances(request.seeds[index], draws);
      return [&request, index, count] { request.exceedance_counts[index] += count; };
    };
  });
}

}  // namespace mmdkit
