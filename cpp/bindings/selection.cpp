// The linear passes of a quantile search.
#include "algorithms/selection.hpp"

#include <tuple>

#include "bindings/bindings.hpp"
#include "bindings/validation.hpp"

namespace mmdkit {
namespace {

std::tuple<FloatArray, Index, Index> call_copy_range(const FloatArray& values, double low,
                                                     double high) {
  check_shape("values", values, {kAnySize});
  require(0 < low && low <= high, "expected 0 < low <= high, got {} and {}", low, high);
  const std::span view(values.data(), static_cast<std::size_t>(values.size()));
  // Counting first keeps the output small: a second large allocation would fault in fresh pages.
  const RangeCounts counts = count_range(view, low, high);
  FloatArray output(counts.inside_count + 1);
  copy_range(view, low, high, output.mutable_data());
  return {FloatArray(counts.inside_count, output.data(), output), counts.zero_count,
          counts.below_count};
}

}  // namespace

void bind_selection(py::module_& module) {
  using py::literals::operator""_a;
  module.def("copy_range", &call_copy_range, "values"_a, "low"_a, "high"_a);
}

}  // namespace mmdkit
