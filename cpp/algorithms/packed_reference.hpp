// One row against many, in linear time. The tile loop would pack the many again for every row, at
// several times the cost of the kernel itself, so this object packs them once.
#pragma once

#include <variant>

#include "kernels/evaluator.hpp"
#include "simd/buffer.hpp"
#include "tiling/rows.hpp"

namespace mmdkit {

class PackedReference {
 public:
  struct Totals {
    double within_window, against_reference;
  };

  PackedReference(const RowSet& rows, const Kernel& kernel, bool use_float32);

  Index get_column_count() const { return column_count_; }

  // Adds the last row of `window` to two arrays with one element per window row: each row's kernel
  // sum over the later rows, and over the reference. Their last elements are overwritten.
  Totals extend_sums(const StridedArray& window, double* later_sums, double* reference_sums) const;

 private:
  template <class T>
  double sum_kernel(const Buffer<T>& panels, Index row_count, const T* row, double* row_sums) const;

  KernelEvaluator evaluator_;
  Index row_count_, column_count_, categorical_column_count_;
  std::vector<double> origin_;                          // empty if the rows have none
  std::variant<Buffer<float>, Buffer<double>> panels_;  // [panel][coordinate][row]
};

}  // namespace mmdkit
