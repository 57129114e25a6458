// The algorithms outside the tile loop.
#include <optional>

#include "algorithms/chebyshev_moments.hpp"
#include "algorithms/dense_algebra.hpp"
#include "algorithms/distance_covariance.hpp"
#include "algorithms/packed_reference.hpp"
#include "algorithms/row_operations.hpp"
#include "algorithms/univariate.hpp"
#include "bindings/bindings.hpp"
#include "bindings/gil.hpp"
#include "bindings/validation.hpp"

namespace mmdkit {
namespace {

MatrixView<const double> view_square_matrix(const char* name, const FloatArray& array) {
  const Index size = view_matrix(name, array).row_count;
  require(size > 0, "{} must not be empty", name);
  return view_matrix(name, array, size, size);
}

SortedSample view_sorted_sample(const FloatArray& steps, double decay) {
  check_shape("steps", steps, {kAnySize});
  return {steps.data(), steps.size(), decay};
}

FloatArray call_compute_eigenvalues(const FloatArray& symmetric) {
  const auto view = view_square_matrix("symmetric", symmetric);
  FloatArray eigenvalues(view.row_count);
  call_without_gil(compute_eigenvalues, view, eigenvalues.mutable_data());
  return eigenvalues;
}

std::optional<FloatArray> call_whiten_rows(const FloatArray& gram_matrix, const FloatArray& rows) {
  const auto gram_view = view_square_matrix("gram_matrix", gram_matrix);
  const auto row_view = view_matrix("rows", rows, kAnySize, gram_view.row_count);
  FloatArray whitened({row_view.row_count, row_view.column_count});
  if (!call_without_gil(whiten_rows, gram_view, row_view, view_output(whitened)))
    return std::nullopt;
  return whitened;
}

FloatArray call_multiply_transposed(const FloatArray& a, const FloatArray& b,
                                    const ParallelOptions& parallel) {
  const auto a_view = view_matrix("a", a), b_view = view_matrix("b", b, a_view.row_count);
  FloatArray product({a_view.column_count, b_view.column_count});
  call_without_gil(multiply_transposed, a_view, b_view, parallel, view_output(product));
  return product;
}

FloatArray call_gather_rows(const RowSet& rows) {
  FloatArray values({rows.row_count, rows.column_count});
  double* const output = values.mutable_data();
  call_without_gil([&] { rows.load({0, rows.row_count}, output, rows.column_count); });
  return values;
}

FloatArray call_project_rows(const RowSet& rows, const FloatArray& direction) {
  check_shape("direction", direction, {rows.column_count});
  FloatArray projections(rows.row_count);
  call_without_gil(project_rows, rows, direction.data(), projections.mutable_data());
  return projections;
}

FloatArray call_compute_column_sums(const RowSet& rows, const IndexArray& edges,
                                    const ParallelOptions& parallel) {
  const Bins bins = view_bins("edges", edges, {0, rows.row_count});
  FloatArray sums = allocate_zeros({bins.count, rows.column_count + 1});
  call_without_gil(compute_column_sums, rows, bins, parallel, view_output(sums));
  return sums;
}

FloatArray call_compute_chebyshev_moments(const RowSet& rows, const IndexArray& edges,
                                          const FloatArray& centers, const FloatArray& half_widths,
                                          const IndexArray& term_counts,
                                          const ParallelOptions& parallel,
                                          const std::optional<FloatArray>& weights) {
  constexpr Index kMaxColumns = 3, kMaxTermCount = 1024;
  check_bounds("rows.column_count", rows.column_count, 1, kMaxColumns);
  const Bins bins = view_bins("edges", edges, {0, rows.row_count});
  check_shape("centers", centers, {rows.column_count});
  check_shape("half_widths", half_widths, {rows.column_count});
  check_shape("term_counts", term_counts, {rows.column_count});
  std::vector<ChebyshevAxis> axes;
  Index moment_count = 1;
  for (Index column = 0; column < rows.column_count; ++column) {
    axes.push_back(
        {centers.data()[column], half_widths.data()[column], term_counts.data()[column]});
    check_bounds("term_counts", axes.back().term_count, 2, kMaxTermCount);
    moment_count *= axes.back().term_count;
  }
  FloatArray moments = allocate_zeros({bins.count, moment_count});
  call_without_gil(compute_chebyshev_moments, rows, view_weights(weights, rows.row_count), bins,
                   axes, parallel, view_output(moments));
  return moments;
}

FloatArray call_compute_univariate_row_sums(const FloatArray& steps, double decay,
                                            const FloatArray& weights,
                                            const ParallelOptions& parallel) {
  const SortedSample sample = view_sorted_sample(steps, decay);
  const auto view = view_matrix("weights", weights, kAnySize, sample.size);
  FloatArray sums({view.row_count, sample.size});
  call_without_gil(compute_univariate_row_sums, sample, view, parallel, view_output(sums));
  return sums;
}

FloatArray call_compute_univariate_forms(const FloatArray& steps, double decay,
                                         const BitArray& assignments, double fraction,
                                         const ParallelOptions& parallel) {
  const SortedSample sample = view_sorted_sample(steps, decay);
  const GroupAssignments view = view_assignments(assignments, ceil_div(sample.size, 64));
  FloatArray quadratic_forms(view.count);
  call_without_gil(compute_univariate_forms, sample, view, fraction, parallel,
                   quadratic_forms.mutable_data());
  return quadratic_forms;
}

double call_compute_distance_products(const FloatArray& points, const ParallelOptions& parallel) {
  const auto view = view_matrix("points", points, 2);
  return call_without_gil(compute_distance_products, view[0], view[1], view.column_count, parallel);
}

PackedReference create_packed_reference(const RowSet& rows, const Kernel& kernel,
                                        bool use_float32) {
  return call_without_gil([&] { return PackedReference(rows, kernel, use_float32); });
}

auto call_extend_sums(const PackedReference& reference, const py::array& window,
                      const FloatArray& later_sums, const FloatArray& reference_sums) {
  const StridedArray view = view_strided_array("window", window, reference.get_column_count());
  check_shape("later_sums", later_sums, {kAnySize});
  check_shape("reference_sums", reference_sums, {later_sums.size()});
  check_bounds("len(window)", view.row_count, 1, later_sums.size() + 1);
  const auto copy_retained_sums = [&](const FloatArray& sums) {
    FloatArray copy(view.row_count);
    std::copy_n(sums.data() + sums.size() - (view.row_count - 1), view.row_count - 1,
                copy.mutable_data());
    return copy;
  };
  FloatArray new_later_sums = copy_retained_sums(later_sums);
  FloatArray new_reference_sums = copy_retained_sums(reference_sums);
  double* const later_output = new_later_sums.mutable_data();
  double* const reference_output = new_reference_sums.mutable_data();
  const auto totals =
      call_without_gil([&] { return reference.extend_sums(view, later_output, reference_output); });
  return std::tuple(new_later_sums, new_reference_sums, totals.within_window,
                    totals.against_reference);
}

}  // namespace

void bind_algorithms(py::module_& module) {
  using py::literals::operator""_a;
  module.def("compute_eigenvalues", &call_compute_eigenvalues, "symmetric"_a);
  module.def("whiten_rows", &call_whiten_rows, "gram_matrix"_a, "rows"_a);
  module.def("multiply_transposed", &call_multiply_transposed, "a"_a, "b"_a, "parallel"_a);
  module.def("gather_rows", &call_gather_rows, "rows"_a);
  module.def("project_rows", &call_project_rows, "rows"_a, "direction"_a);
  module.def("compute_column_sums", &call_compute_column_sums, "rows"_a, "edges"_a, "parallel"_a);
  module.def("compute_chebyshev_moments", &call_compute_chebyshev_moments, "rows"_a, "edges"_a,
             "centers"_a, "half_widths"_a, "term_counts"_a, "parallel"_a, "weights"_a = py::none());
  module.def("compute_univariate_row_sums", &call_compute_univariate_row_sums, "steps"_a, "decay"_a,
             "weights"_a, "parallel"_a);
  module.def("compute_univariate_forms", &call_compute_univariate_forms, "steps"_a, "decay"_a,
             "assignments"_a, "fraction"_a, "parallel"_a);
  module.def("compute_distance_products", &call_compute_distance_products, "points"_a,
             "parallel"_a);
  py::class_<PackedReference>(module, "PackedReference")
      .def(py::init(&create_packed_reference), "rows"_a, "kernel"_a, "use_float32"_a)
      .def("extend_sums", &call_extend_sums, "window"_a, "later_sums"_a, "reference_sums"_a);
}

}  // namespace mmdkit
