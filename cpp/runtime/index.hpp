#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>

namespace mmdkit {

using Index = std::ptrdiff_t;

constexpr Index ceil_div(Index value, Index step) { return (value + step - 1) / step; }
constexpr Index round_up(Index value, Index step) { return ceil_div(value, step) * step; }

// The indices begin <= i < end.
struct Range {
  Index begin = 0, end = 0;

  Index size() const { return end - begin; }
  bool contains(Range other) const { return begin <= other.begin && other.end <= end; }
  bool overlaps(Range other) const {
    return std::max(begin, other.begin) < std::min(end, other.end);
  }
  // Slice number `index` of `slice_size` indices each; the last slice may be shorter.
  Range get_slice(Index index, Index slice_size) const {
    return {begin + index * slice_size, std::min(begin + (index + 1) * slice_size, end)};
  }
  bool operator==(const Range&) const = default;
};

// A view of a contiguous row-major matrix.
template <class T>
struct MatrixView {
  T* data;
  Index row_count, column_count;

  T* operator[](Index row) const { return data + row * column_count; }
};

}  // namespace mmdkit
