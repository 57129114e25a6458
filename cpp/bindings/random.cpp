// Random group assignments and permutations.
#include "bindings/bindings.hpp"
#include "bindings/gil.hpp"
#include "bindings/validation.hpp"
#include "random/assignments.hpp"

namespace mmdkit {
namespace {

BitArray call_generate_assignments(std::uint64_t seed, Index start, Index count, Index unit_count,
                                   Index first_group_size, const ParallelOptions& parallel) {
  check_bounds("count", count, 0);
  check_bounds("unit_count", unit_count, 1);
  check_bounds("first_group_size", first_group_size, 0, unit_count);
  BitArray assignments({count, ceil_div(unit_count, 64)});
  call_without_gil(generate_assignments, seed, start, unit_count, first_group_size, parallel,
                   view_output(assignments));
  return assignments;
}

IndexArray call_generate_permutations(std::uint64_t seed, Index start, Index count, Index size,
                                      const ParallelOptions& parallel) {
  check_bounds("count", count, 0);
  check_bounds("size", size, 0);
  IndexArray permutations({count, size});
  call_without_gil(generate_permutations, seed, start, parallel, view_output(permutations));
  return permutations;
}

IndexArray call_list_members(const BitArray& assignments, Index first_group_size,
                             const ParallelOptions& parallel) {
  const GroupAssignments view = view_assignments(assignments);
  check_bounds("first_group_size", first_group_size, 0, 64 * view.word_count);
  IndexArray members({view.count, first_group_size});
  call_without_gil(list_members, view, parallel, view_output(members));
  return members;
}

FloatArray call_sum_members(const BitArray& assignments, const FloatArray& values,
                            const ParallelOptions& parallel) {
  const auto value_view = view_matrix("values", values);
  const GroupAssignments view = view_assignments(assignments, ceil_div(value_view.row_count, 64));
  FloatArray sums = allocate_zeros({view.count, value_view.column_count});
  call_without_gil(sum_members, view, value_view, parallel, view_output(sums));
  return sums;
}

}  // namespace

void bind_random(py::module_& module) {
  using py::literals::operator""_a;
  module.def("generate_assignments", &call_generate_assignments, "seed"_a, "start"_a, "count"_a,
             "unit_count"_a, "first_group_size"_a, "parallel"_a);
  module.def("generate_permutations", &call_generate_permutations, "seed"_a, "start"_a, "count"_a,
             "size"_a, "parallel"_a);
  module.def("list_members", &call_list_members, "assignments"_a, "first_group_size"_a,
             "parallel"_a);
  module.def("sum_members", &call_sum_members, "assignments"_a, "values"_a, "parallel"_a);
}

}  // namespace mmdkit
