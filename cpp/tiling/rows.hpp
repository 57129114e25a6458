// The caller's arrays, read in place: any numeric type and any strides, without a full copy.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/index.hpp"

namespace mmdkit {

// Keeps alive the memory that the pointers beside it refer to.
using MemoryOwner = std::shared_ptr<const void>;

enum class ElementType {
  kFloat16,
  kFloat32,
  kFloat64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
};

struct StridedArray {
  const char* data;
  ElementType element_type;
  Index row_count, row_stride, column_stride;  // strides in bytes
};

// Arrays concatenated along their rows, and optionally selected or reordered by `row_indices`.
struct RowSet {
  std::vector<StridedArray> arrays;
  Index row_count = 0, column_count = 0;
  Index categorical_column_count = 0;  // trailing columns of codes, compared for equality only
  const std::int64_t* row_indices = nullptr;
  const double* origin = nullptr;  // subtracted from every row
  MemoryOwner owner = nullptr;

  Range get_numeric_columns() const { return {0, column_count - categorical_column_count}; }
  Range get_categorical_columns() const { return {get_numeric_columns().end, column_count}; }

  // Writes the rows in `range`, `stride` values apart. T is float or double.
  template <class T>
  void load(Range range, T* output, Index stride) const;
};

}  // namespace mmdkit
