// Rounds centered rows to 16-bit integers.
//
// Each slice of a row has its own step, the smallest for which every inner product of two slices
// fits in 32 bits. Rounding is stochastic, with noise that depends on the chunk and the row's
// index. The errors are therefore independent with zero mean, even if rows or values repeat.
#pragma once

#include <cmath>

#include "random/generator.hpp"
#include "simd/buffer.hpp"
#include "simd/integer_vector.hpp"
#include "tiling/geometry.hpp"
#include "tiling/rows.hpp"

namespace mmdkit {

// Relative to the spread of the inner products, their error is at most sqrt(kQuantizedSliceSize /
// 3) / kMaxIntegerNorm = 1.4e-4, and so is that of a null statistic. The contract allows 1e-3.
constexpr Index kQuantizedSliceSize = 128;
constexpr Index kSlicePairs = kQuantizedSliceSize / 2;
// Rounding adds at most 1 to a value, and 46,340 squared is below 2^31.
constexpr float kMaxIntegerNorm = 46300, kMaxIntegerValue = 32760;

struct QuantizedRows {
  Index capacity = 0;   // rows
  Buffer<float> pairs;  // [slice][row][kSlicePairs], the bits of two integers each
  Buffer<float> steps;  // [slice][row]
  // Of each centered row a, before rounding: |a|^2, and a.center + |center|^2 / 2.
  Buffer<float> squared_norms, center_terms;
  // The RMS error of an inner product is about the geometric mean of this value for its two sides.
  double rms_error = 0;
};

class Quantizer {
 public:
  explicit Quantizer(const RowSet& rows)
      : rows_(rows),
        padded_size_(round_up(rows.column_count, 2 * kLanes)),
        values_(padded_size_),
        center_(padded_size_),
        noise_multipliers_(padded_size_),
        scales_(get_slice_count()) {
    RandomGenerator generator(0, 0);
    for (float& multiplier : noise_multipliers_) {
      multiplier = std::bit_cast<float>(generate_odd_integer(generator));
    }
  }

  Index get_slice_count() const { return ceil_div(padded_size_, kQuantizedSliceSize); }
  Range get_slice(Index slice) const {
    return Range{0, padded_size_}.get_slice(slice, kQuantizedSliceSize);
  }

  // Sets the center to the mean of all these rows. Any residual mean would correlate the errors of
  // a row's pairs.
  void compute_center(Range range) {
    std::ranges::fill(center_, 0.0F);
    const V weight = 1.0F / float(range.size());
    for (Index row = range.begin; row < range.end; ++row) {
      rows_.load({row, row + 1}, values_.data(), padded_size_);
      transform_vectors(
          padded_size_, center_.data(),
          [=](V mean, V value) { return multiply_add(value, weight, mean); }, center_.data(),
          values_.data());
    }
    half_center_norm_ = 0;
    for (const double value : center_) half_center_norm_ += value * value / 2;
  }

  // The output has `capacity` rows. Those beyond `range` have zero steps, norms and terms.
  void quantize_rows(Range range, Index capacity, RandomGenerator& generator,
                     QuantizedRows& output) {
    output.capacity = capacity;
    output.pairs.resize(get_slice_count() * capacity * kSlicePairs);
    output.steps.assign(get_slice_count() * capacity, 0.0F);
    output.squared_norms.assign(capacity, 0.0F);
    output.center_terms.assign(capacity, 0.0F);
    double step_norm_sum = 0;
    for (Index row = 0; row < range.size(); ++row) {
      rows_.load({range.begin + row, range.begin + row + 1}, values_.data(), padded_size_);
      step_norm_sum += choose_steps(row, output);
      round_row(row, IntegerVec::broadcast(generate_odd_integer(generator)), output);
    }
    // Stochastic rounding has the variance step^2 / 6, and both sides of a product are rounded.
    output.rms_error = step_norm_sum / double(range.size()) * kMaxIntegerNorm / std::sqrt(3.0);
  }

 private:
  using V = Vec<float>;
  static constexpr int kLanes = V::kLanes;
  static constexpr float kMinSquaredNorm = 1e-36F;  // keeps the scale of a zero slice finite

  static std::int32_t generate_odd_integer(RandomGenerator& generator) {
    return static_cast<std::int32_t>(generator.generate_word() | 1);
  }

  // Centers values_, and returns the Euclidean norm of the squared steps.
  MMDKIT_HOT_LOOP double choose_steps(Index row, QuantizedRows& output) {
    float* const values = values_.data();
    const float* const center = center_.data();
    double squared_norm = 0, center_term = half_center_norm_, step_powers = 0;
    for (Index slice = 0; slice < get_slice_count(); ++slice) {
      const Range coordinates = get_slice(slice);
      V squares = 0.0F, products = 0.0F, maxima = 0.0F;
      for (Index k = coordinates.begin; k < coordinates.end; k += 2 * kLanes) {
        const V center_a = V::load(center + k), center_b = V::load(center + k + kLanes);
        const V a = V::load(values + k) - center_a, b = V::load(values + k + kLanes) - center_b;
        a.store(values + k);
        b.store(values + k + kLanes);
        squares = squares + multiply_add(a, a, b * b);
        products = products + multiply_add(a, center_a, b * center_b);
        maxima = max(maxima, max(abs(a), abs(b)));
      }
      const float slice_squares = sum_lanes(squares);
      const float step =
          std::max(std::sqrt(slice_squares + kMinSquaredNorm) * (1 / kMaxIntegerNorm),
                   packet::predux_max(maxima.raw) * (1 / kMaxIntegerValue));
      output.steps[slice * output.capacity + row] = step;
      scales_[slice] = 1 / step;
      squared_norm += slice_squares;
      center_term += sum_lanes(products);
      step_powers += double(step) * step * step * step;
    }
    output.squared_norms[row] = float(squared_norm);
    output.center_terms[row] = float(center_term);
    return std::sqrt(step_powers);
  }

  // The noise, uniform on [-1/2, 1/2), is a multiplicative hash of `row_seed` for each coordinate.
  MMDKIT_HOT_LOOP void round_row(Index row, IntegerVec row_seed, QuantizedRows& output) const {
    const float *const values = values_.data(), *const multipliers = noise_multipliers_.data();
    for (Index slice = 0; slice < get_slice_count(); ++slice) {
      const Range coordinates = get_slice(slice);
      const V scale = scales_[slice];
      const auto add_noise = [&](Index k) {
        const IntegerVec hash = IntegerVec::from_bits(V::load(multipliers + k)) * row_seed;
        return multiply_add(V::load(values + k), scale, hash.to_float() * 0x1p-32F);
      };
      float* pairs = &output.pairs[(slice * output.capacity + row) * kSlicePairs];
      for (Index k = coordinates.begin; k < coordinates.end; k += 2 * kLanes, pairs += kLanes) {
        IntegerVec::round_to_pairs(add_noise(k), add_noise(k + kLanes)).to_bits().store(pairs);
      }
    }
  }

  const RowSet& rows_;
  Index padded_size_;
  Buffer<float> values_, center_, noise_multipliers_, scales_;
  double half_center_norm_ = 0;
};

}  // namespace mmdkit
