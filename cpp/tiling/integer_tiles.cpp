// With a and b centered on the mean of the chunk's columns, both metrics are a multiple of a.b plus
// one term for each row. Only a.b is computed from integers.
#include "tiling/integer_tiles.hpp"

#include "simd/integer_vector.hpp"

#ifdef MMDKIT_HAS_INTEGER_VECTOR
#include <numeric>

#include "runtime/cpu.hpp"
#include "simd/vector_width.hpp"
#include "tiling/quantizer.hpp"

namespace mmdkit {
namespace {

class VectorIntegerTiles final : public IntegerTiles {
 public:
  VectorIntegerTiles(const RowSet& rows, bool is_distance, double max_error)
      : quantizer_(rows),
        is_distance_(is_distance),
        max_product_error_(is_distance ? max_error / 2 : max_error) {}

  bool begin_chunk(const Chunk& chunk) override {
    if (chunk.columns != column_range_) {
      column_range_ = chunk.columns;
      quantizer_.compute_center(column_range_);
    } else if (!has_accurate_columns_) {
      return false;
    }
    // New noise in every chunk, so that a row's errors also average out across chunks.
    generator_ = RandomGenerator(chunk.rows.begin, chunk.columns.begin);
    quantizer_.quantize_rows(column_range_, column_range_.size() + kColumnUnroll, generator_,
                             columns_);
    return has_accurate_columns_ = columns_.rms_error <= max_product_error_ && !has_outlier();
  }

  bool begin_panel(Range rows) override {
    quantizer_.quantize_rows(rows, kRows, generator_, rows_);
    row_count_ = rows.size();
    transpose_panel();
    return std::sqrt(rows_.rms_error * columns_.rms_error) <= max_product_error_;
  }

  bool fill_tile(Range columns, float* tile) override {
    static const bool has_vnni = supports_vnni(get_vector_bits());
    const Range offsets{columns.begin - column_range_.begin, columns.end - column_range_.begin};
    const auto get_terms = [&](const QuantizedRows& side) {
      return (is_distance_ ? side.squared_norms : side.center_terms).data();
    };
    const float *const row_terms = get_terms(rows_), *const column_terms =
                                                         get_terms(columns_) + offsets.begin;
    for (Index column = 0; column < round_up(columns.size(), kColumnUnroll); ++column) {
      const V column_term = column_terms[column];
      transform_vectors(
          kRows, tile + column * kRows, [=](V row_term) { return row_term + column_term; },
          row_terms);
    }
    for (Index slice = 0; slice < quantizer_.get_slice_count(); ++slice) {
      has_vnni ? add_slice<true>(slice, offsets, tile) : add_slice<false>(slice, offsets, tile);
    }
    return !is_distance_ || count_close_pairs(offsets, tile) <= kMaxClosePairs;
  }

 private:
  using V = Vec<float>;
  static constexpr Index kRows = kPanelRows<float>;
  static constexpr int kLanes = V::kLanes, kRowVectors = kRegisterCount / 8, kColumnUnroll = 6;
  static constexpr Index kStripRows = kRowVectors * kLanes;
  // An outlier moves the center away from all other rows, and its own error does not average out.
  static constexpr float kMaxSquaredNormRatio = 32;
  // Many pairs below this fraction of |b|^2 indicate few distinct rows. The null
  // distribution then has ties, which independent errors would break.
  static constexpr float kCloseFraction = 1.0F / 32;
  static constexpr Index kMaxClosePairs = 2 * kTileColumns;  // a diagonal tile has kTileColumns

  bool has_outlier() const {
    const Buffer<float>& norms = columns_.squared_norms;
    return std::ranges::max(norms) * float(column_range_.size()) >
           kMaxSquaredNormRatio * std::accumulate(norms.begin(), norms.end(), 0.0F);
  }

  // Writes the pairs of rows_ as [slice][strip][pair][row].
  void transpose_panel() {
    panel_.resize(rows_.pairs.size());
    for (Index row = 0; row < std::ssize(rows_.steps); row += kLanes) {  // across all slices
      for (Index k = 0; k < kSlicePairs; k += kLanes) {
        const auto square = load_transposed<float>(
            [&](int lane) { return &rows_.pairs[(row + lane) * kSlicePairs + k]; });
        float* const output =
            &panel_[(row - row % kStripRows) * kSlicePairs + k * kStripRows + row % kStripRows];
        unroll<kLanes>([&](int lane) { V(square.packet[lane]).store(output + lane * kStripRows); });
      }
    }
  }

  // The register loop: kRowVectors x kColumnUnroll totals stay in registers across the slice.
  template <bool UsesVnni>
  MMDKIT_HOT_LOOP void add_slice(Index slice, Range offsets, float* tile) const {
    const Index pair_count = quantizer_.get_slice(slice).size() / 2, row_count = row_count_;
    const Index column_offset = slice * columns_.capacity + offsets.begin;
    const float* const column_steps = &columns_.steps[column_offset];
    const float product_factor = is_distance_ ? -2 : 1;
    for (Index first_row = 0; first_row < row_count; first_row += kStripRows) {
      const float* const strip = &panel_[(slice * kRows + first_row) * kSlicePairs];
      const float* const row_steps = &rows_.steps[slice * kRows + first_row];
      const float* column_pairs = &columns_.pairs[column_offset * kSlicePairs];
      for (Index first_column = 0; first_column < offsets.size();
           first_column += kColumnUnroll, column_pairs += kColumnUnroll * kSlicePairs) {
        IntegerVec totals[kColumnUnroll][kRowVectors];
        unroll<kColumnUnroll>([&](int c) {
          unroll<kRowVectors>([&](int r) { totals[c][r] = IntegerVec::broadcast(0); });
        });
        const auto add_pair = [&](Index k) {
          IntegerVec row_values[kRowVectors];
          unroll<kRowVectors>([&](int r) {
            row_values[r] = IntegerVec::from_bits(V::load(strip + k * kStripRows + r * kLanes));
          });
          unroll<kColumnUnroll>([&](int c) {
            const auto value = IntegerVec::from_bits(column_pairs[c * kSlicePairs + k]);
            unroll<kRowVectors>(
                [&](int r) { totals[c][r].add_pair_products<UsesVnni>(row_values[r], value); });
          });
        };
        for (Index k = 0; k < pair_count; k += 4)
          unroll<4>([&](int offset) { add_pair(k + offset); });
        unroll<kRowVectors>([&](int r) {
          const V row_step = V::load(row_steps + r * kLanes) * product_factor;
          unroll<kColumnUnroll>([&](int c) {
            float* const output = tile + (first_column + c) * kRows + first_row + r * kLanes;
            multiply_add(totals[c][r].to_float() * row_step, column_steps[first_column + c],
                         V::load(output))
                .store(output);
          });
        });
      }
    }
  }

  MMDKIT_HOT_LOOP Index count_close_pairs(Range offsets, const float* tile) const {
    constexpr int kVectorCount = kRows / kLanes;
    V counts[kVectorCount];
    unroll<kVectorCount>([&](int r) { counts[r] = 0.0F; });
    for (Index column = offsets.begin; column < offsets.end; ++column, tile += kRows) {
      const V min_distance = kCloseFraction * columns_.squared_norms[column];
      unroll<kVectorCount>([&](int r) {
        counts[r] = counts[r] + select_positive(min_distance - V::load(tile + r * kLanes), 1.0F);
      });
    }
    return Index(sum_lanes(std::accumulate(counts + 1, counts + kVectorCount, counts[0])));
  }

  Quantizer quantizer_;
  bool is_distance_;
  double max_product_error_;

  RandomGenerator generator_{0, 0};
  Range column_range_;
  bool has_accurate_columns_ = false;
  Index row_count_ = 0;
  QuantizedRows columns_, rows_;
  Buffer<float> panel_;
};

}  // namespace

std::unique_ptr<IntegerTiles> create_integer_tiles(const RowSet& rows, Metric metric,
                                                   double max_error) {
  if (max_error == 0 || metric == Metric::kCityblock || rows.categorical_column_count > 0) {
    return nullptr;
  }
  return std::make_unique<VectorIntegerTiles>(rows, metric == Metric::kSquaredEuclidean, max_error);
}

}  // namespace mmdkit
#else
namespace mmdkit {

std::unique_ptr<IntegerTiles> create_integer_tiles(const RowSet&, Metric, double) {
  return nullptr;
}

}  // namespace mmdkit
#endif
