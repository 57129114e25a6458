// Tiles of one metric.
//
// Squared distances between wide rows use the expansion |a|^2 + |b|^2 - 2 a.b around the chunk's
// mean. It needs half the arithmetic, but cancels for rows that are close together and far from
// that mean. Such pairs are recomputed from differences, and a chunk with many of them switches to
// differences altogether.
#pragma once

#include "kernels/metrics.hpp"
#include "tiling/packing.hpp"
#include "tiling/tile.hpp"

namespace mmdkit {

template <class T>
class MetricTiles {
 public:
  // Errors that are tiny relative to `resolution` do not affect the profiles of these tiles.
  MetricTiles(const RowSet& rows, Metric metric, double resolution)
      : rows_(rows),
        metric_(metric),
        resolution_(T(resolution)),
        packed_columns_(rows),
        packed_rows_(rows) {}

  void begin_chunk(Range columns) {
    const bool should_expand = metric_ == Metric::kSquaredEuclidean &&
                               rows_.get_numeric_columns().size() > kMaxDirectCoordinates;
    if (columns == packed_columns_.get_range() && should_expand == uses_expansion_) return;
    uses_expansion_ = should_expand;
    packed_columns_.load(columns);
    if (!uses_expansion_) return;
    estimate_center();
    column_norms_.assign(columns.size() + kTileColumns, T(0));
    max_column_norm_ = center_rows(packed_columns_, T(-2), column_norms_.data());
  }

  void begin_panel(Range rows) {
    packed_rows_.load(rows);
    if (uses_expansion_) {
      row_norms_.setConstant(T(1e30));  // padding rows never trigger a recomputation
      max_row_norm_ = center_rows(packed_rows_, T(1), row_norms_.data());
    }
    packed_rows_.template transpose_into<kStripRows>(panel_);
  }

  void fill_tile(Range columns, T* tile) {
    if (uses_expansion_ && !fill_by_expansion(columns, tile)) {
      uses_expansion_ = false;
      packed_columns_.load(packed_columns_.get_range());
      begin_panel(packed_rows_.get_range());
    }
    if (!uses_expansion_) {
      visit_metric(metric_, [&]<class M>(M) {
        accumulate_terms<M>(rows_.get_numeric_columns(), columns, tile,
                            [](V total, Index, Index) { return total; });
      });
    }
    if (rows_.categorical_column_count == 0) return;
    visit_categorical_metric(metric_, [&]<class M>(M) {
      accumulate_terms<M>(rows_.get_categorical_columns(), columns, tile, AddToTile{tile});
    });
  }

 private:
  using V = Vec<T>;
  static constexpr Index kRows = kPanelRows<T>;
  static constexpr int kLanes = V::kLanes, kRowVectors = kRegisterCount / 8, kColumnUnroll = 6;
  static constexpr Index kStripRows = kRowVectors * kLanes;
  static_assert(kColumnUnroll - 1 <= PackedRows<T>::kPaddingRows);
  static constexpr Index kMaxDirectCoordinates = 8;
  // Long rows are summed in slices: a slice stays in L1, and short sums have less rounding error.
  static constexpr Index kSliceSize = 256;
  // A squared distance below this fraction of |a|^2 + |b|^2 has lost too many bits.
  static constexpr T kCancellationThreshold = std::is_same_v<T, float> ? T(1) / 16 : T(1) / 256;
  static constexpr Index kMaxRecomputedPairs = kTileColumns + kTileSize<T> / 64;

  struct AddToTile {
    const T* tile;
    V operator()(V total, Index row, Index column) const {
      return total + V::load(tile + column * kRows + row);
    }
  };

  // Stores epilogue(total, row, column), where `total` sums the metric M over `coordinates`.
  template <class M, class Epilogue>
  void accumulate_terms(Range coordinates, Range columns, T* tile, const Epilogue& epilogue) {
    accumulate_slice<M>(coordinates.get_slice(0, kSliceSize), columns, tile, epilogue);
    for (Index slice = 1; slice * kSliceSize < coordinates.size(); ++slice) {
      accumulate_slice<M>(coordinates.get_slice(slice, kSliceSize), columns, tile, AddToTile{tile});
    }
  }

  // The register loop: kRowVectors x kColumnUnroll totals stay in registers across the coordinates.
  template <class M, class Epilogue>
  MMDKIT_HOT_LOOP void accumulate_slice(Range coordinates, Range columns, T* tile,
                                        Epilogue epilogue) {
    const Index stride = packed_columns_.get_stride(), row_count = packed_rows_.get_range().size();
    for (Index first_row = 0; first_row < row_count; first_row += kStripRows) {
      const T* const strip = panel_.data() + first_row * stride;
      const T* column_values = packed_columns_.get_row(columns.begin);
      for (Index first_column = 0; first_column < columns.size();
           first_column += kColumnUnroll, column_values += kColumnUnroll * stride) {
        V totals[kColumnUnroll][kRowVectors];
        unroll<kColumnUnroll>(
            [&](int c) { unroll<kRowVectors>([&](int r) { totals[c][r] = T(0); }); });
        for (Index k = coordinates.begin; k < coordinates.end; ++k) {
          V row_values[kRowVectors];
          unroll<kRowVectors>(
              [&](int r) { row_values[r] = V::load(strip + k * kStripRows + r * kLanes); });
          unroll<kColumnUnroll>([&](int c) {
            const V value = column_values[c * stride + k];
            unroll<kRowVectors>(
                [&](int r) { totals[c][r] = M::add_term(totals[c][r], row_values[r], value); });
          });
        }
        unroll<kColumnUnroll>([&](int c) {
          unroll<kRowVectors>([&](int r) {
            const Index row = first_row + r * kLanes, column = first_column + c;
            epilogue(totals[c][r], row, column).store(tile + column * kRows + row);
          });
        });
      }
    }
  }

  // Returns false if more than kMaxRecomputedPairs pairs of the tile suffer cancellation.
  bool fill_by_expansion(Range columns, T* tile) {
    const T* row_norms = row_norms_.data();
    const T* column_norms = &column_norms_[columns.begin - packed_columns_.get_range().begin];
    accumulate_terms<Dot>(rows_.get_numeric_columns(), columns, tile,
                          [=](V dot, Index row, Index column) {
                            return dot + (V::load(row_norms + row) + column_norms[column]);
                          });
    if (kCancellationThreshold * (max_row_norm_ + max_column_norm_) <= resolution_) return true;

    const Range rows = packed_rows_.get_range();
    Index recomputed_count = 0;
    for (Index column = 0; column < columns.size(); ++column, tile += kRows) {
      const T min_margin = kCancellationThreshold * column_norms[column] - resolution_;
      const auto margin = Eigen::Map<TileColumn<T>>(tile) - kCancellationThreshold * row_norms_;
      if (margin.minCoeff() >= min_margin) continue;
      for (Index row = 0; row < rows.size(); ++row) {
        if (margin[row] >= min_margin) continue;
        if (++recomputed_count > kMaxRecomputedPairs) return false;
        tile[row] = compute_exact_distance(rows.begin + row, columns.begin + column);
      }
    }
    return true;
  }

  T compute_exact_distance(Index first, Index second) {
    if (first == second) return 0;
    pair_.resize(rows_.column_count, 2);
    rows_.load({first, first + 1}, &pair_(0, 0), 0);
    rows_.load({second, second + 1}, &pair_(0, 1), 0);
    return T((pair_.col(0) - pair_.col(1)).head(rows_.get_numeric_columns().size()).squaredNorm());
  }

  void estimate_center() {
    constexpr Index kMaxAveragedRows = 64;
    const Range range = packed_columns_.get_range();
    const Index stride = packed_columns_.get_stride(),
                step = ceil_div(range.size(), kMaxAveragedRows);
    center_.assign(stride, T(0));
    numeric_mask_.assign(stride, T(0));
    std::fill_n(numeric_mask_.begin(), rows_.get_numeric_columns().size(), T(1));
    const V weight = T(1) / T(ceil_div(range.size(), step));
    for (Index row = range.begin; row < range.end; row += step) {
      transform_vectors(
          stride, center_.data(),
          [=](V mean, V value, V mask) { return mean + value * weight * mask; }, center_.data(),
          packed_columns_.get_row(row), numeric_mask_.data());
    }
  }

  // Replaces the numeric part of each row a by factor * (a - center), and writes the squared norm
  // of a - center to `norms`. Returns the maximum of those.
  T center_rows(PackedRows<T>& packed, T factor, T* norms) const {
    T max_norm = 0;
    for (Index row = packed.get_range().begin; row < packed.get_range().end; ++row, ++norms) {
      T* values = packed.get_row(row);
      V squares = T(0);
      for (Index k = 0; k < packed.get_stride(); k += kLanes) {
        const V mask = V::load(&numeric_mask_[k]),
                value = V::load(values + k) - V::load(&center_[k]);
        squares = multiply_add(value * mask, value, squares);
        (value * multiply_add(mask, factor - T(1), T(1))).store(values + k);
      }
      max_norm = std::max(max_norm, *norms = sum_lanes(squares));
    }
    return max_norm;
  }

  const RowSet& rows_;
  Metric metric_;
  T resolution_;
  PackedRows<T> packed_columns_, packed_rows_;
  Buffer<T> panel_;

  bool uses_expansion_ = false;
  Buffer<T> center_, numeric_mask_, column_norms_;  // the mask is 1 on numeric coordinates, else 0
  TileColumn<T> row_norms_;
  T max_row_norm_ = 0, max_column_norm_ = 0;
  Eigen::Matrix<double, Eigen::Dynamic, 2> pair_;
};

}  // namespace mmdkit
