// The rows of a chunk, in the layouts that the register loops read.
#pragma once

#include "simd/buffer.hpp"
#include "simd/vector.hpp"
#include "tiling/geometry.hpp"
#include "tiling/rows.hpp"

namespace mmdkit {

// Row-major values, with each row zero-padded to whole vectors.
template <class T>
class PackedRows {
 public:
  static constexpr Index kPaddingRows = 5;  // register loops may read past the last row

  explicit PackedRows(const RowSet& rows)
      : rows_(&rows), stride_(round_up(rows.column_count, Vec<T>::kLanes)) {}

  void load(Range range) {
    range_ = range;
    const Index size = std::max(range.size() + kPaddingRows, kPanelRows<T>) * stride_;
    if (std::ssize(values_) < size) values_.resize(size);
    rows_->load(range, values_.data(), stride_);
  }

  Range get_range() const { return range_; }
  Index get_stride() const { return stride_; }
  T* get_row(Index row) { return values_.data() + (row - range_.begin) * stride_; }

  // Writes at most kPanelRows rows as [strip][coordinate][row], with StripRows rows per strip.
  template <Index StripRows>
  void transpose_into(Buffer<T>& panel) const {
    constexpr Index kLanes = Vec<T>::kLanes;
    panel.resize(stride_ * kPanelRows<T>);
    for (Index row = 0; row < range_.size(); row += kLanes) {
      for (Index k = 0; k < stride_; k += kLanes) {
        const auto square =
            load_transposed<T>([&](int lane) { return &values_[(row + lane) * stride_ + k]; });
        T* const output =
            &panel[(row - row % StripRows) * stride_ + k * StripRows + row % StripRows];
        unroll<kLanes>(
            [&](int lane) { Vec<T>(square.packet[lane]).store(output + lane * StripRows); });
      }
    }
  }

 private:
  const RowSet* rows_;
  Index stride_;
  Range range_;
  Buffer<T> values_;
};

}  // namespace mmdkit
