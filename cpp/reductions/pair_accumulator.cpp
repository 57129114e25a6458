#include "reductions/pair_accumulator.hpp"

#include "kernels/metrics.hpp"
#include "tiling/geometry.hpp"

namespace mmdkit {
namespace {

// Vectors of column values that stay in registers, beside as many totals.
constexpr int kResidentVectors = 3 * kRegisterCount / 8;
static_assert(kTileColumns % kResidentVectors == 0);

// An odd number of cache lines, so that rows do not compete for one cache set.
template <class T>
Index choose_stride(Index column_count) {
  constexpr Index kValuesPerLine = kCacheLineBytes / sizeof(T);
  return (ceil_div(column_count, kValuesPerLine) | 1) * kValuesPerLine;
}

}  // namespace

template <class T>
PairAccumulator<T>::PairAccumulator(const RowSet& rows)
    : data_(rows), stride_(choose_stride<T>(rows.column_count)), weights_(kTileSize<T>) {}

template <class T>
void PairAccumulator<T>::begin_chunk(const Chunk& chunk, bool sums_rows, bool sums_columns) {
  chunk_ = chunk;
  load_side(rows_, chunk.rows, sums_rows);
  load_side(columns_, chunk.columns, sums_columns);
}

template <class T>
void PairAccumulator<T>::load_side(Side& side, Range range, bool is_enabled) {
  const Index size = (range.size() + kResidentVectors) * stride_;  // the register loop overruns
  if (std::ssize(side.values) < size) side.values.resize(size);
  if (range != side.range) data_.load(range, side.values.data(), stride_);
  side.range = range;
  side.is_enabled = is_enabled;
  if (is_enabled) side.sums = Buffer<T>(size);
}

template <class T>
Merge PairAccumulator<T>::end_chunk(double factor, double* output, Index first_row) {
  return chain_merges(flush_side(rows_, factor, output, first_row),
                      flush_side(columns_, factor, output, first_row));
}

template <class T>
Merge PairAccumulator<T>::flush_side(Side& side, double factor, double* output, Index first_row) {
  if (!side.is_enabled) return {};
  const Index column_count = data_.column_count;
  output += (side.range.begin - first_row) * column_count;
  return [=, sums = std::move(side.sums), row_count = side.range.size(), stride = stride_] {
    for (Index row = 0; row < row_count; ++row) {
      const T* input = sums.data() + row * stride;
      for (Index k = 0; k < column_count; ++k) output[row * column_count + k] += factor * input[k];
    }
  };
}

// The offsets in `rows` that pair with any of `column_count` columns from `first_column`.
template <class T>
Range PairAccumulator<T>::get_paired_rows(Range rows, Index first_column,
                                          Index column_count) const {
  const bool is_diagonal = chunk_.shape == BlockShape::kDiagonal;
  if (!is_diagonal && chunk_.shape != BlockShape::kUpper) return {0, rows.size()};
  const Index shift = is_diagonal ? chunk_.columns.begin - chunk_.rows.begin : 0;
  const Index diagonal_row = first_column - shift - rows.begin;
  const auto clamp_row = [&](Index row) { return std::clamp<Index>(row, 0, rows.size()); };
  return {is_diagonal ? clamp_row(diagonal_row) : 0, clamp_row(diagonal_row + column_count)};
}

template <class T>
void PairAccumulator<T>::add_pairs(Metric metric, Range rows, Range columns) {
  constexpr Index kRows = kPanelRows<T>;
  T* const weights = weights_.data();
  std::fill(weights + columns.size() * kRows,
            weights + round_up(columns.size(), kResidentVectors) * kRows, T(0));
  if (chunk_.shape == BlockShape::kDiagonal) {  // its tiles also hold other pairs
    for (Index k = 0; k < columns.size(); ++k) {
      T* const column = weights + k * kRows;
      const Range paired_rows = get_paired_rows(rows, columns.begin + k, 1);
      std::fill(column, column + paired_rows.begin, T(0));
      std::fill(column + paired_rows.end, column + kRows, T(0));
    }
  }
  visit_metric(metric, [&]<class M>(M) {
    if (!rows_.is_enabled) return add_all_coordinates<M, false, true>(rows, columns);
    if (!columns_.is_enabled) return add_all_coordinates<M, true, false>(rows, columns);
    add_all_coordinates<M, true, true>(rows, columns);
  });
}

template <class T>
template <class M, bool SumsRows, bool SumsColumns>
void PairAccumulator<T>::add_all_coordinates(Range rows, Range columns) {
  constexpr Index kLanes = Vec<T>::kLanes;
  Index k = 0;
  for (; k + kLanes < data_.column_count; k += 2 * kLanes) {
    add_coordinates<M, SumsRows, SumsColumns, 2>(rows, columns, k);
  }
  if (k < data_.column_count) add_coordinates<M, SumsRows, SumsColumns, 1>(rows, columns, k);
}

// The register loop: VectorCount vectors of coordinates of a few columns, against every row.
template <class T>
template <class M, bool SumsRows, bool SumsColumns, int VectorCount>
MMDKIT_HOT_LOOP void PairAccumulator<T>::add_coordinates(Range rows, Range columns,
                                                         Index first_coordinate) {
  using V = Vec<T>;
  constexpr Index kRows = kPanelRows<T>;
  constexpr int kColumnUnroll = kResidentVectors / VectorCount;
  // The derivative of a distance only changes sign when the two rows are exchanged.
  constexpr bool kIsAntisymmetric = !std::is_same_v<M, Dot>;
  const Index stride = stride_;
  const auto get_offset = [=](Index row, int v) {
    return row * stride + first_coordinate + v * V::kLanes;
  };
  const auto for_each_register = [](const auto& body) {
    unroll<VectorCount>([&](int v) { unroll<kColumnUnroll>([&](int c) { body(c, v); }); });
  };
  const Index row_offset = (rows.begin - rows_.range.begin) * stride;
  const Index column_offset = (columns.begin - columns_.range.begin) * stride;
  const T* const row_data = &rows_.values[row_offset];
  const T* const column_data = &columns_.values[column_offset];
  // Each tile is summed separately, so that rounding errors cannot accumulate along a chunk.
  V row_totals[kRows][VectorCount];
  if constexpr (SumsRows) std::fill_n(&row_totals[0][0], kRows * VectorCount, V(T(0)));
  for (Index column = 0; column < columns.size(); column += kColumnUnroll) {
    V column_values[kColumnUnroll][VectorCount], column_totals[kColumnUnroll][VectorCount];
    for_each_register([&](int c, int v) {
      column_values[c][v] = V::load(column_data + get_offset(column + c, v));
      column_totals[c][v] = T(0);
    });
    const Range paired_rows = get_paired_rows(rows, columns.begin + column, kColumnUnroll);
    const T* const weights = &weights_[column * kRows];
    for (Index row = paired_rows.begin; row < paired_rows.end; ++row) {
      for_each_register([&](int c, int v) {
        const V weight = weights[c * kRows + row],
                row_value = V::load(row_data + get_offset(row, v));
        const V derivative = M::differentiate(column_values[c][v], row_value);
        if constexpr (SumsColumns)
          column_totals[c][v] = multiply_add(weight, derivative, column_totals[c][v]);
        if constexpr (SumsRows) {
          const V row_term =
              kIsAntisymmetric ? derivative : M::differentiate(row_value, column_values[c][v]);
          row_totals[row][v] = multiply_add(weight, row_term, row_totals[row][v]);
        }
      });
    }
    if constexpr (SumsColumns) {
      T* const sums = &columns_.sums[column_offset];
      for_each_register([&](int c, int v) {
        T* const sum = sums + get_offset(column + c, v);
        (V::load(sum) + column_totals[c][v]).store(sum);
      });
    }
  }
  if constexpr (SumsRows) {
    T* const sums = &rows_.sums[row_offset];
    for (Index row = 0; row < rows.size(); ++row) {
      unroll<VectorCount>([&](int v) {
        const V sum = V::load(sums + get_offset(row, v));
        (kIsAntisymmetric ? sum - row_totals[row][v] : sum + row_totals[row][v])
            .store(sums + get_offset(row, v));
      });
    }
  }
}

template class PairAccumulator<float>;
template class PairAccumulator<double>;

}  // namespace mmdkit
