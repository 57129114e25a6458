#include "bindings/validation.hpp"

#include <bit>
#include <cmath>

namespace mmdkit {
namespace {

ElementType get_element_type(const char* name, const py::dtype& dtype) {
  // Extension types such as ml_dtypes' float8 reuse NumPy's kinds, but not its type numbers.
  constexpr int kLongDoubleNumber = 13, kHalfNumber = 23;
  constexpr char kSwappedOrder = std::endian::native == std::endian::little ? '>' : '<';
  const bool is_builtin_real =
      (dtype.num() >= 0 && dtype.num() <= kLongDoubleNumber) || dtype.num() == kHalfNumber;
  if (!is_builtin_real || dtype.itemsize() > 8 || dtype.byteorder() == kSwappedOrder) {
    const py::str pattern =
        "{} must have a NumPy bool, integer, float16, float32 or float64 dtype in native byte "
        "order, got {}";
    throw py::type_error(pattern.format(name, dtype).cast<std::string>());
  }
  using enum ElementType;
  const int size_log2 = std::countr_zero(static_cast<unsigned>(dtype.itemsize()));
  if (dtype.kind() == 'f') return std::array{kFloat16, kFloat32, kFloat64}[size_log2 - 1];
  if (dtype.kind() == 'i') return std::array{kInt8, kInt16, kInt32, kInt64}[size_log2];
  return std::array{kUint8, kUint16, kUint32, kUint64}[size_log2];
}

void check_dimensions(const char* name, const py::array& array,
                      std::initializer_list<Index> shape) {
  const auto matches_size = [](Index expected, Index actual) {
    return expected == kAnySize || expected == actual;
  };
  if (std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim(),
                 matches_size))
    return;
  std::string expected;
  for (const Index size : shape) {
    expected += expected.empty() ? "" : ", ";
    expected += size == kAnySize ? "any" : std::to_string(size);
  }
  const std::vector<Index> actual(array.shape(), array.shape() + array.ndim());
  require(false, "{} must have shape [{}], got {}", name, expected, actual);
}

}  // namespace

void check_bounds(const char* name, Index value, Index minimum, Index maximum) {
  require(value >= minimum, "{} must be at least {}, got {}", name, minimum, value);
  require(value <= maximum, "{} must be at most {}, got {}", name, maximum, value);
}

void check_shape(const char* name, const py::array& array, std::initializer_list<Index> shape) {
  check_dimensions(name, array, shape);
  require(array.flags() & py::detail::npy_api::NPY_ARRAY_ALIGNED_, "{} must be aligned", name);
}

void check_scale_factor(double scale_factor) {
  require(std::isfinite(scale_factor) && scale_factor > 0,
          "a scale factor must be finite and positive, got {}", scale_factor);
}

const Block& get_single_block(const TileLoop& loop) {
  const std::vector<Block>& blocks = loop.grid.get_blocks();
  require(blocks.size() == 1, "loop must have exactly 1 block, got {}", std::ssize(blocks));
  return blocks[0];
}

StridedArray view_strided_array(const char* name, const py::array& array, Index column_count) {
  check_dimensions(name, array, {kAnySize, column_count});
  return {.data = static_cast<const char*>(array.data()),
          .element_type = get_element_type(name, array.dtype()),
          .row_count = array.shape(0),
          .row_stride = array.strides(0),
          .column_stride = array.strides(1)};
}

Bins view_bins(const char* name, const IndexArray& edges, Range rows) {
  check_shape(name, edges, {kAnySize});
  const Bins bins{edges.data(), edges.size() - 1};
  require(bins.count >= 1, "{} must have at least 2 elements, got {}", name, edges.size());
  require(std::is_sorted(bins.edges, bins.edges + bins.count + 1), "{} must be nondecreasing",
          name);
  const Range covered{bins.edges[0], bins.edges[bins.count]};
  require(covered.contains(rows), "{} must cover range({}, {}), got range({}, {})", name,
          rows.begin, rows.end, covered.begin, covered.end);
  return bins;
}

const double* view_weights(const std::optional<FloatArray>& weights, Index row_count) {
  if (!weights) return nullptr;
  check_shape("weights", *weights, {row_count});
  return weights->data();
}

GroupAssignments view_assignments(const BitArray& assignments, Index word_count) {
  const auto matrix = view_matrix("assignments", assignments, kAnySize, word_count);
  return {matrix.data, matrix.row_count, matrix.column_count};
}

FloatArray allocate_zeros(std::initializer_list<Index> shape) {
  FloatArray array(py::array::ShapeContainer(shape.begin(), shape.end()));
  std::fill_n(array.mutable_data(), array.size(), 0.0);
  return array;
}

}  // namespace mmdkit
