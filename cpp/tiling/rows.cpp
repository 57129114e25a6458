#include "tiling/rows.hpp"

#include <array>
#include <cstring>

#include "simd/vector.hpp"

namespace mmdkit {
namespace {

template <class Element>
double read_element(const char* address) {
  Element value;
  std::memcpy(static_cast<void*>(&value), address, sizeof value);  // NumPy arrays may be unaligned
  return static_cast<double>(value);
}

template <class Element, class T>
void convert_row(const char* row, Index stride, Index size, const double* origin,
                 T* __restrict output) {
  constexpr Index kElementBytes = sizeof(Element);
  if (origin == nullptr && stride == kElementBytes) {
    for (Index k = 0; k < size; ++k) {
      output[k] = static_cast<T>(read_element<Element>(row + k * kElementBytes));
    }
  } else {
    for (Index k = 0; k < size; ++k) {
      output[k] =
          static_cast<T>(read_element<Element>(row + k * stride) - (origin ? origin[k] : 0.0));
    }
  }
}

// Loads rows from the start of `range` while they lie in `array`, whose first row has the index
// `array_offset` in the concatenation. Returns the first row that it did not load.
template <class Element, class T>
Index load_from_array(const RowSet& rows, const StridedArray& array, Index array_offset,
                      Range range, T* output, Index stride) {
  constexpr Index kPrefetchDistance = 8, kElementBytes = sizeof(Element);
  const auto get_array_row = [&](Index row) {
    return (rows.row_indices ? rows.row_indices[row] : row) - array_offset;
  };
  const auto is_in_array = [&](Index row) {
    return get_array_row(row) >= 0 && get_array_row(row) < array.row_count;
  };
  const auto get_address = [&](Index row) {
    return array.data + get_array_row(row) * array.row_stride;
  };
  Index row = range.begin;
  const bool is_contiguous = array.row_stride == stride * kElementBytes &&
                             stride == rows.column_count &&
                             (array.column_stride == kElementBytes || stride == 1);
  if (is_contiguous && !rows.row_indices && !rows.origin) {
    const Index count = std::min(range.size(), array.row_count - get_array_row(row));
    convert_row<Element>(get_address(row), kElementBytes, count * stride, nullptr, output);
    return row + count;
  }
  for (; row < range.end && is_in_array(row); ++row, output += stride) {
    const Index next_row = row + kPrefetchDistance;
    if (rows.row_indices && next_row < range.end && is_in_array(next_row)) {
      packet::prefetch(get_address(next_row));
    }
    convert_row<Element>(get_address(row), array.column_stride, rows.column_count, rows.origin,
                         output);
  }
  return row;
}

template <class T>
auto get_array_loader(ElementType element_type) {
  // In the order of ElementType.
  static constexpr std::array loaders{
      load_from_array<Eigen::half, T>,   load_from_array<float, T>,
      load_from_array<double, T>,        load_from_array<std::int8_t, T>,
      load_from_array<std::int16_t, T>,  load_from_array<std::int32_t, T>,
      load_from_array<std::int64_t, T>,  load_from_array<std::uint8_t, T>,
      load_from_array<std::uint16_t, T>, load_from_array<std::uint32_t, T>,
      load_from_array<std::uint64_t, T>};
  return loaders[static_cast<std::size_t>(element_type)];
}

}  // namespace

template <class T>
void RowSet::load(Range range, T* output, Index stride) const {
  for (Index row = range.begin; row < range.end;) {
    const Index source_row = row_indices ? row_indices[row] : row;
    Index array_offset = 0;
    const StridedArray* array = arrays.data();
    while (source_row >= array_offset + array->row_count) array_offset += (array++)->row_count;
    row = get_array_loader<T>(array->element_type)(*this, *array, array_offset, {row, range.end},
                                                   output + (row - range.begin) * stride, stride);
  }
}

template void RowSet::load(Range, float*, Index) const;
template void RowSet::load(Range, double*, Index) const;

}  // namespace mmdkit
