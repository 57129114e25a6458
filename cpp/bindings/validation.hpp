// Checks of arguments, and views of the checked arrays. The code outside bindings/ trusts them.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <initializer_list>
#include <limits>
#include <optional>
#include <string>

#include "random/assignments.hpp"
#include "tiling/bins.hpp"
#include "tiling/rows.hpp"
#include "tiling/tile_loop.hpp"

namespace mmdkit {

namespace py = pybind11;

// As an argument, it accepts only data that NumPy casts safely to T, and copies it if necessary.
template <class T>
using Array = py::array_t<T, py::array::c_style>;
using FloatArray = Array<double>;
using IndexArray = Array<std::int64_t>;
using BitArray = Array<std::uint64_t>;

// Sums and products of a few counts up to this cannot overflow.
constexpr Index kMaxCount = std::numeric_limits<Index>::max() >> 16;
constexpr Index kAnySize = -1;

// Raises ValueError with `pattern` formatted as by Python's str.format.
template <class... Values>
void require(bool condition, const char* pattern, const Values&... values) {
  if (!condition) [[unlikely]] {
    throw py::value_error(py::str(pattern).format(values...).template cast<std::string>());
  }
}

// The bounds are inclusive.
void check_bounds(const char* name, Index value, Index minimum, Index maximum = kMaxCount);
// Checks the alignment too.
void check_shape(const char* name, const py::array& array, std::initializer_list<Index> shape);
void check_scale_factor(double scale_factor);

const Block& get_single_block(const TileLoop& loop);
StridedArray view_strided_array(const char* name, const py::array& array, Index column_count);
// The bins must cover `rows`.
Bins view_bins(const char* name, const IndexArray& edges, Range rows);
// Returns null for None.
const double* view_weights(const std::optional<FloatArray>& weights, Index row_count);
GroupAssignments view_assignments(const BitArray& assignments, Index word_count = kAnySize);

template <class T>
MatrixView<const T> view_matrix(const char* name, const Array<T>& array, Index row_count = kAnySize,
                                Index column_count = kAnySize) {
  check_shape(name, array, {row_count, column_count});
  return {array.data(), array.shape(0), array.shape(1)};
}

template <class T>
MatrixView<T> view_output(Array<T>& array) {
  return {array.mutable_data(), array.shape(0), array.shape(1)};
}

FloatArray allocate_zeros(std::initializer_list<Index> shape);

}  // namespace mmdkit
