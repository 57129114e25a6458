// A tile of kernel values, and sums over its columns.
#pragma once

#include "simd/vector.hpp"
#include "tiling/geometry.hpp"

namespace mmdkit {

template <class T>
using TileColumn = Eigen::Array<T, kPanelRows<T>, 1>;
// One float64 sum per row of a tile of T.
template <class T>
using PanelSums = Eigen::Array<double, kPanelRows<T>, 1>;

// The same pairs of rows in one or more channels, each column-major with kPanelRows rows. Padding
// rows, and pairs outside an upper or off-diagonal shape, are zero.
template <class T>
struct Tile {
  Range rows, columns;
  const T* values;

  Index size() const { return columns.size() * kPanelRows<T>; }
  const T* get_channel(Index channel) const { return values + channel * kTileSize<T>; }
};

template <class T>
auto map_column(const T* channel, Index column) {
  return Eigen::Map<const TileColumn<T>>(channel + column * kPanelRows<T>);
}

// Adds get_column(0) ... get_column(count - 1) to `sums`. Only trees of 16 terms are added in T, so
// that rounding errors cannot accumulate when float32 values repeat.
template <class T, class GetColumn>
EIGEN_ALWAYS_INLINE void add_columns(const GetColumn& get_column, Index count, PanelSums<T>& sums) {
  TileColumn<T> partial_sums;
  const auto flush_partial_sums = [&] {
    for (Index row = 0; row < kPanelRows<T>; ++row) {
      sums[row] += static_cast<double>(partial_sums[row]);
    }
  };
  const auto sum_four = [&](Index k) {
    return (get_column(k) + get_column(k + 1)) + (get_column(k + 2) + get_column(k + 3));
  };
  Index k = 0;
  for (; k + 16 <= count; k += 16) {
    partial_sums = sum_four(k) + sum_four(k + 4);
    partial_sums += sum_four(k + 8) + sum_four(k + 12);
    flush_partial_sums();
  }
  if (k == count) return;
  for (partial_sums.setZero(); k + 4 <= count; k += 4) partial_sums += sum_four(k);
  for (; k < count; ++k) partial_sums += get_column(k);
  flush_partial_sums();
}

template <class T>
void add_columns(const T* columns, Index count, PanelSums<T>& sums) {
  add_columns<T>([columns](Index k) { return map_column(columns, k); }, count, sums);
}

}  // namespace mmdkit
