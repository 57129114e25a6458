// The biased HSIC is the squared norm of the sum of x[i] y[i]', for centered features x and y.
//
// The shuffled rows are cut into blocks whose sizes are powers of two, and draw t pairs x[i] with
// y[i XOR t] in every block. The sums for all t are a dyadic correlation, which the Walsh-Hadamard
// transform computes in a few additions per draw, whatever the row count. Further draws permute y
// at random first, and so form other cosets of that group. The cosets are exchangeable, as are the
// members of each, so the observed value's rank among all the draws is exactly uniform.
#include "algorithms/screening.hpp"

#include <bit>
#include <cmath>
#include <memory>

#include "random/assignments.hpp"
#include "simd/vector.hpp"

namespace mmdkit {
namespace {

constexpr Index kStripFeatures = 8, kMaxGroupSize = 4096;
// The draws are float32 sums. Those within this fraction of the observed value count as tied.
constexpr double kTieTolerance = 1e-5;
using Strip = Eigen::Array<float, kStripFeatures, 1>;

// The rows from `start`: `block_count` interleaved blocks of `block_size` rows each.
struct Segment {
  Index start, block_size, block_count;
};

// Transforms `width` interleaved vectors of `size` strips, two levels in each pass.
MMDKIT_HOT_LOOP void apply_hadamard(Strip* values, Index size, Index width) {
  if (size < 2) return;
  if (size == 2) {
    for (Index k = 0; k < width; ++k) {
      const Strip difference = values[k] - values[k + width];
      values[k] += values[k + width];
      values[k + width] = difference;
    }
    return;
  }
  // The recursion keeps the inner levels in the cache.
  const Index quarter = size / 4 * width;
  for (Index part = 0; part < 4 && size > 4; ++part) {
    apply_hadamard(values + part * quarter, size / 4, width);
  }
  for (Strip* const end = values + quarter; values < end; ++values) {
    const Strip a = values[0] + values[quarter], b = values[0] - values[quarter],
                c = values[2 * quarter] + values[3 * quarter],
                d = values[2 * quarter] - values[3 * quarter];
    values[0] = a + c;
    values[quarter] = b + d;
    values[2 * quarter] = a - c;
    values[3 * quarter] = b - d;
  }
}

// Adds the outer products of `count` rows of x and y to the kStripFeatures strips of `output`.
EIGEN_ALWAYS_INLINE void add_outer_products(const Strip* x, const Strip* y, Index count,
                                            Strip* output) {
  Strip sums[kStripFeatures];
  unroll<kStripFeatures>([&](int k) { sums[k] = output[k]; });
  for (Index row = 0; row < count; ++row) {
    unroll<kStripFeatures>([&](int k) { sums[k] += x[row][k] * y[row]; });
  }
  unroll<kStripFeatures>([&](int k) { output[k] = sums[k]; });
}

// Centered features, as [strip][row].
class FeatureStrips {
 public:
  template <class GetValue>
  void load(Index row_count, Index rank, const GetValue& get_value) {
    row_count_ = row_count;
    strips_.resize(ceil_div(rank, kStripFeatures) * row_count);
    squared_norms_.setZero(row_count);
    for (Index strip = 0; strip < get_strip_count(); ++strip) {
      const Index first = strip * kStripFeatures, count = std::min(kStripFeatures, rank - first);
      // Differences from the first row, so that a constant feature is exactly zero.
      Eigen::Array<double, kStripFeatures, 1> origin, values, sums;
      origin.setZero(), values.setZero(), sums.setZero();
      for (Index k = 0; k < count; ++k) origin[k] = get_value(0, first + k);
      Strip* const output = get_strip(strip);
      for (Index row = 0; row < row_count; ++row) {
        unroll<kStripFeatures>(
            [&](int k) { values[k] = k < count ? get_value(row, first + k) : 0; });
        output[row] = (values - origin).cast<float>();
        sums += values - origin;
      }
      const Strip means = (sums / double(row_count)).cast<float>();
      for (Index row = 0; row < row_count; ++row) {
        squared_norms_[row] += (output[row] -= means).square().sum();
      }
    }
  }

  Index get_row_count() const { return row_count_; }
  Index get_strip_count() const { return std::ssize(strips_) / row_count_; }
  Strip* get_strip(Index strip) { return strips_.data() + strip * row_count_; }
  const Strip* get_strip(Index strip) const { return strips_.data() + strip * row_count_; }
  const Eigen::ArrayXd& get_squared_norms() const { return squared_norms_; }

 private:
  Index row_count_ = 1;
  Buffer<Strip> strips_;
  Eigen::ArrayXd squared_norms_;
};

// Returns the squared norm of the sum of x[i] y[i]'.
MMDKIT_HOT_LOOP double compute_biased_product(const FeatureStrips& x, const FeatureStrips& y) {
  constexpr Index kRowsPerSum = 64;  // in float32
  double total = 0;
  for (Index a = 0; a < x.get_strip_count(); ++a) {
    for (Index b = 0; b < y.get_strip_count(); ++b) {
      Eigen::Array<double, kStripFeatures, kStripFeatures> sums = decltype(sums)::Zero();
      for (Index row = 0; row < x.get_row_count(); row += kRowsPerSum) {
        Strip partial_sums[kStripFeatures];
        std::ranges::fill(partial_sums, Strip::Zero());
        add_outer_products(x.get_strip(a) + row, y.get_strip(b) + row,
                           std::min(kRowsPerSum, x.get_row_count() - row), partial_sums);
        for (Index k = 0; k < kStripFeatures; ++k) sums.col(k) += partial_sums[k].cast<double>();
      }
      total += sums.square().sum();
    }
  }
  return total;
}

// Returns the inner product of the U-centered Gram matrices, or 0 if it is only rounding error.
double compute_unbiased_product(const FeatureStrips& x, const FeatureStrips& y) {
  const Eigen::ArrayXd &x_norms = x.get_squared_norms(), &y_norms = y.get_squared_norms();
  const double n = double(x.get_row_count()), biased = compute_biased_product(x, y);
  const double product = biased - (x_norms * y_norms).sum() * n / (n - 2) +
                         x_norms.sum() * y_norms.sum() / ((n - 1) * (n - 2));
  return std::abs(product) > kTieTolerance * biased ? product : 0;
}

// The state of one thread.
class VariableTester {
 public:
  explicit VariableTester(const ScreeningRequest& request) : request_(request) {}

  void load(const ScreenedVariable& variable) {
    const MatrixView<const double> values = variable.values, target = request_.target_features;
    if (variable.bandwidth > 0) {
      factor_.compute({values.data, static_cast<std::size_t>(values.row_count)}, variable.bandwidth,
                      request_.factor_options);
      x_.load(values.row_count, factor_.get_rank(),
              [&](Index row, Index k) { return factor_.get_feature(k)[row]; });
    } else {
      x_.load(values.row_count, values.column_count,
              [&](Index row, Index k) { return values[row][k]; });
    }
    const std::int64_t* const rows = variable.target_rows;
    if (rows || !has_whole_target_) {
      y_.load(values.row_count, target.column_count,
              [&](Index row, Index k) { return target[rows ? rows[row] : row][k]; });
      y_squares_ = compute_unbiased_product(y_, y_);
    }
    has_whole_target_ = !rows;
  }

  double compute_statistic() const {
    const double squares = compute_unbiased_product(x_, x_) * y_squares_;
    if (squares <= 0) return 0;
    return std::clamp(compute_unbiased_product(x_, y_) / std::sqrt(squares), -1.0, 1.0);
  }

  // Overwrites the features of x with their transform.
  double compute_pvalue(std::uint64_t seed) {
    const Index row_count = x_.get_row_count(), value_count = request_.draw_count + 1;
    const Index group_size = std::min<Index>(
        {kMaxGroupSize, round_down_to_power(row_count), round_down_to_power(2 * value_count - 1)});
    segments_.clear();
    for (Index start = 0, size = group_size; start < row_count; size /= 2) {
      const Index block_count = (row_count - start) / size;
      if (block_count > 0) segments_.push_back({start, size, block_count});
      start += block_count * size;
    }
    order_.resize(row_count);
    spectrum_.resize(row_count);

    const Index coset_count = ceil_div(value_count, group_size);
    Index exceedance_count = 0;
    double threshold = 0;
    for (Index coset = 0; coset < coset_count; ++coset) {
      generate_permutations(seed, coset, {}, {order_.data(), 1, row_count});
      // In the first coset x has the order of y, so draw 0 is the observed pairing.
      if (coset == 0) transform_x();
      evaluate_coset(group_size);
      if (coset == 0) {
        const double mean = x_.get_squared_norms().sum() * y_.get_squared_norms().mean();
        threshold = squares_[0].sum() * (1 - kTieTolerance) - kTieTolerance * mean;
      }
      for (const Strip& squares : squares_) exceedance_count += squares.sum() >= threshold;
    }
    return double(exceedance_count) / double(coset_count * group_size);
  }

 private:
  static Index round_down_to_power(Index value) {
    return static_cast<Index>(std::bit_floor(static_cast<std::size_t>(value)));
  }

  void compute_spectrum(const Strip* strip) {
    for (Index row = 0; row < std::ssize(order_); ++row) spectrum_[row] = strip[order_[row]];
    for (const auto [start, size, count] : segments_)
      apply_hadamard(&spectrum_[start], size, count);
  }

  // Includes the normalization of the inverse transform.
  void transform_x() {
    for (Index strip = 0; strip < x_.get_strip_count(); ++strip) {
      Strip* const values = x_.get_strip(strip);
      compute_spectrum(values);
      for (const auto [start, size, count] : segments_) {
        const float scale = 1 / float(size);
        for (Index row = start; row < start + size * count; ++row) {
          values[row] = spectrum_[row] * scale;
        }
      }
    }
  }

  MMDKIT_HOT_LOOP void evaluate_coset(Index group_size) {
    squares_.assign(group_size, Strip::Zero());
    for (Index b = 0; b < y_.get_strip_count(); ++b) {
      compute_spectrum(y_.get_strip(b));
      for (Index a = 0; a < x_.get_strip_count(); ++a) {
        products_.assign(group_size * kStripFeatures, Strip::Zero());
        for (const auto [start, size, count] : segments_) {
          for (Index frequency = 0, row = start; frequency < size; ++frequency, row += count) {
            add_outer_products(x_.get_strip(a) + row, &spectrum_[row], count,
                               &products_[frequency * kStripFeatures]);
          }
        }
        apply_hadamard(products_.data(), group_size, kStripFeatures);
        const Strip* product = products_.data();
        for (Strip& squares : squares_) {
          Strip sums = Strip::Zero();
          unroll<kStripFeatures>([&](int) { sums += (product++)->square(); });
          squares += sums;
        }
      }
    }
  }

  const ScreeningRequest& request_;
  CholeskyFactor factor_;
  FeatureStrips x_, y_;
  bool has_whole_target_ = false;
  double y_squares_ = 0;
  std::vector<Segment> segments_;
  Buffer<std::int64_t> order_;
  Buffer<Strip> spectrum_, products_, squares_;
};

}  // namespace

void screen_variables(const ScreeningRequest& request, const ParallelOptions& parallel) {
  parallel_for(std::ssize(request.variables), parallel, [&]() -> Worker {
    return [&, tester = std::make_shared<VariableTester>(request)](Index index) {
      tester->load(request.variables[index]);
      request.statistics[index] = tester->compute_statistic();
      request.pvalues[index] = tester->compute_pvalue(request.variables[index].seed);
      return Merge{};
    };
  });
}

}  // namespace mmdkit
