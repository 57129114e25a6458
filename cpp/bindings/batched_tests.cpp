// Many tests in one call: two-sample problems, and variables against one target.
#include "algorithms/batched_tests.hpp"

#include <cmath>
#include <optional>

#include "algorithms/screening.hpp"
#include "bindings/bindings.hpp"
#include "bindings/gil.hpp"
#include "bindings/validation.hpp"

namespace mmdkit {
namespace {

// A Gram matrix of this many rows takes 64 MB in each thread.
constexpr Index kMaxProblemRows = 4096;

std::span<const double> view_vector(const char* name, const FloatArray& array) {
  check_shape(name, array, {kAnySize});
  return {array.data(), static_cast<std::size_t>(array.size())};
}

void check_bandwidth(double bandwidth) {
  require(bandwidth > 0 && std::isnormal(bandwidth),
          "a bandwidth must be positive and normal, got {}", bandwidth);
}

FactorOptions create_factor_options(Index max_rank, double tolerance) {
  check_bounds("max_rank", max_rank, 1, 1024);
  require(tolerance >= 0 && tolerance < 1, "tolerance must be in [0, 1), got {}", tolerance);
  return {max_rank, tolerance};
}

std::tuple<FloatArray, IndexArray, FloatArray> call_run_batched_tests(
    const std::vector<RowSet>& problems, const BitArray& seeds, const Kernel& kernel,
    bool uses_median, Index draw_count, const ParallelOptions& parallel) {
  const Index count = std::ssize(problems);
  check_shape("seeds", seeds, {count});
  check_bounds("draw_count", draw_count, 1, Index{1} << 32);
  require(kernel.terms.size() == 1 && kernel.terms[0].factors.size() == 1 &&
              kernel.terms[0].factors[0].metric != Metric::kDot,
          "kernel must be one factor of a distance");
  for (const RowSet& rows : problems) {
    require(rows.arrays.size() == 2 && !rows.row_indices,
            "each problem must have two arrays and no row_indices");
    check_bounds("the row count of a problem", rows.row_count, 4, kMaxProblemRows);
    check_bounds("the row count of a sample", rows.arrays[0].row_count, 2, rows.row_count - 2);
  }
  FloatArray statistics(count), serial_scores(count);
  IndexArray exceedance_counts(count);
  std::fill_n(exceedance_counts.mutable_data(), count, 0);
  const BatchedTestsRequest request{problems,
                                    seeds.data(),
                                    kernel,
                                    uses_median,
                                    draw_count,
                                    statistics.mutable_data(),
                                    exceedance_counts.mutable_data(),
                                    serial_scores.mutable_data()};
  call_without_gil(run_batched_tests, request, parallel);
  return {statistics, exceedance_counts, serial_scores};
}

FloatArray call_compute_median_differences(const std::vector<FloatArray>& sorted_columns,
                                           const ParallelOptions& parallel) {
  std::vector<std::span<const double>> columns;
  for (const FloatArray& column : sorted_columns) {
    columns.push_back(view_vector("each of sorted_columns", column));
  }
  FloatArray medians(std::ssize(columns));
  const auto compute_slice = [&columns, output = medians.mutable_data()](Range slice) {
    output[slice.begin] = compute_median_difference(columns[slice.begin]);
  };
  call_without_gil(parallel_for_slices, std::ssize(columns), 1, parallel, compute_slice);
  return medians;
}

FloatArray call_factor_gaussian_kernel(const FloatArray& values, double bandwidth, Index max_rank,
                                       double tolerance) {
  const std::span<const double> column = view_vector("values", values);
  const FactorOptions options = create_factor_options(max_rank, tolerance);
  check_bandwidth(bandwidth);
  CholeskyFactor factor;
  call_without_gil([&] { factor.compute(column, bandwidth, options); });
  FloatArray features({factor.get_rank(), values.size()});
  for (Index k = 0; k < factor.get_rank(); ++k) {
    std::copy_n(factor.get_feature(k), values.size(), view_output(features)[k]);
  }
  return features;
}

ScreenedVariable view_variable(const FloatArray& values, std::optional<double> bandwidth,
                               const std::optional<IndexArray>& target_rows, std::uint64_t seed,
                               Index target_row_count) {
  const auto view = view_matrix("each of values", values, target_rows ? kAnySize : target_row_count,
                                bandwidth ? 1 : kAnySize);
  check_bounds("the row count of each of values", view.row_count, 4);
  if (bandwidth) check_bandwidth(*bandwidth);
  if (!target_rows) return {view, bandwidth.value_or(0), nullptr, seed};
  check_shape("each of target_rows", *target_rows, {view.row_count});
  const auto [minimum, maximum] =
      std::ranges::minmax(std::span(target_rows->data(), target_rows->size()));
  for (const Index row : {minimum, maximum}) {
    check_bounds("each index in target_rows", row, 0, target_row_count - 1);
  }
  return {view, bandwidth.value_or(0), target_rows->data(), seed};
}

std::tuple<FloatArray, FloatArray> call_screen_variables(
    const std::vector<FloatArray>& values, const std::vector<std::optional<double>>& bandwidths,
    const std::vector<std::optional<IndexArray>>& target_rows, const BitArray& seeds,
    const FloatArray& target_features, Index max_rank, double tolerance, Index draw_count,
    const ParallelOptions& parallel) {
  const Index count = std::ssize(values);
  check_bounds("len(bandwidths)", std::ssize(bandwidths), count, count);
  check_bounds("len(target_rows)", std::ssize(target_rows), count, count);
  check_shape("seeds", seeds, {count});
  check_bounds("draw_count", draw_count, 1);
  const auto target = view_matrix("target_features", target_features);
  std::vector<ScreenedVariable> variables;
  for (Index k = 0; k < count; ++k) {
    variables.push_back(
        view_variable(values[k], bandwidths[k], target_rows[k], seeds.at(k), target.row_count));
  }
  FloatArray statistics(count), pvalues(count);
  const ScreeningRequest request{variables,
                                 target,
                                 create_factor_options(max_rank, tolerance),
                                 draw_count,
                                 statistics.mutable_data(),
                                 pvalues.mutable_data()};
  call_without_gil(screen_variables, request, parallel);
  return {statistics, pvalues};
}

}  // namespace

void bind_batched_tests(py::module_& module) {
  using py::literals::operator""_a;
  module.def("run_batched_tests", &call_run_batched_tests, "problems"_a, "seeds"_a, "kernel"_a,
             "uses_median"_a, "draw_count"_a, "parallel"_a,
             "Returns the statistics, the exceedance counts and the serial scores.");
  module.def("compute_median_differences", &call_compute_median_differences, "sorted_columns"_a,
             "parallel"_a);
  module.def("factor_gaussian_kernel", &call_factor_gaussian_kernel, "values"_a, "bandwidth"_a,
             "max_rank"_a, "tolerance"_a, "Returns [feature, row] values.");
  module.def("screen_variables", &call_screen_variables, "values"_a, "bandwidths"_a,
             "target_rows"_a, "seeds"_a, "target_features"_a, "max_rank"_a, "tolerance"_a,
             "draw_count"_a, "parallel"_a, "Returns the statistics and the p-values.");
}

}  // namespace mmdkit
