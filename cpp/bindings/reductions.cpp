// One function per reduction: validate, allocate the outputs, and run the loop without the GIL.
#include "algorithms/permuted_products.hpp"
#include "bindings/bindings.hpp"
#include "bindings/gil.hpp"
#include "bindings/sums_output.hpp"
#include "bindings/validation.hpp"
#include "reductions/bin_sums.hpp"
#include "reductions/block_values.hpp"
#include "reductions/gradient.hpp"
#include "reductions/matmul.hpp"
#include "reductions/neighbors.hpp"
#include "reductions/quadratic_forms.hpp"
#include "reductions/sums.hpp"

namespace mmdkit {
namespace {

void check_single_part(const TileLoop& loop) {
  require(loop.grid.has_all_chunks(), "loop must have part_count=1");
}

auto call_compute_sums(const TileLoop& loop, KernelProducts totals, KernelProducts row_sums) {
  const SumsOutput sums(loop, std::move(totals), std::move(row_sums));
  call_without_gil(compute_sums, loop, sums.request);
  return std::tuple(sums.totals, sums.row_sum_totals, sums.row_sums);
}

auto call_compute_quadratic_forms(const TileLoop& loop, KernelProducts totals,
                                  KernelProducts row_sums, const BitArray& assignments,
                                  double fraction, double scale_factor) {
  const SumsOutput sums(loop, std::move(totals), std::move(row_sums));
  const GroupAssignments view = view_assignments(assignments);
  for (const Block& block : loop.grid.get_blocks()) {
    check_bounds("assignments.shape[1]", view.word_count,
                 ceil_div(std::max(block.rows.end, block.columns.end), 64));
  }
  check_scale_factor(scale_factor);
  FloatArray quadratic_forms = allocate_zeros({loop.count_channels(), view.count});
  const QuadraticFormsRequest request{.assignments = view,
                                      .fraction = fraction,
                                      .scale_factor = scale_factor,
                                      .channel_count = loop.count_channels(),
                                      .output = quadratic_forms.mutable_data()};
  call_without_gil(compute_quadratic_forms, loop, sums.request, request);
  return std::tuple(sums.totals, sums.row_sum_totals, sums.row_sums, quadratic_forms);
}

auto call_compute_bin_sums(const TileLoop& loop, KernelProducts totals, const IndexArray& row_edges,
                           const IndexArray& column_edges,
                           const std::optional<FloatArray>& weights) {
  const Block& block = get_single_block(loop);
  const SumsOutput sums(loop, std::move(totals), {});
  const Bins row_bins = view_bins("row_edges", row_edges, block.rows);
  const Bins column_bins = view_bins("column_edges", column_edges, block.columns);
  FloatArray table = allocate_zeros({loop.count_channels(), column_bins.count, row_bins.count});
  const BinSumsRequest request{.row_bins = row_bins,
                               .column_bins = column_bins,
                               .channel_count = loop.count_channels(),
                               .weights = view_weights(weights, loop.sources[0].row_count),
                               .output = table.mutable_data()};
  call_without_gil(compute_bin_sums, loop, sums.request, request);
  return std::tuple(sums.totals, table);
}

auto call_compute_gradient(const TileLoop& loop, const std::vector<double>& block_weights,
                           Index gradient_start, Index gradient_stop) {
  const GramSource& source = loop.sources[0];
  const std::vector<Block>& blocks = loop.grid.get_blocks();
  require(source.kernels.size() == 1,
          "the first source must have exactly 1 built-in kernel, got {}",
          std::ssize(source.kernels));
  require(loop.count_channels() == std::ssize(loop.sources),
          "each source of pair weights must have 1 kernel, got {} in {} sources",
          loop.count_channels() - 1, std::ssize(loop.sources) - 1);
  require(block_weights.size() == blocks.size(),
          "len(block_weights) must equal the block count {}, got {}", std::ssize(blocks),
          std::ssize(block_weights));
  check_bounds("gradient_start", gradient_start, 0, source.row_count);
  check_bounds("gradient_stop", gradient_stop, gradient_start, source.row_count);
  const Range range{gradient_start, gradient_stop};
  for (const Block& block : blocks) {
    for (const Range side : {block.rows, block.columns}) {
      require(range.contains(side) || !range.overlaps(side),
              "a block's range({}, {}) must be inside or outside the gradient's range({}, {})",
              side.begin, side.end, range.begin, range.end);
    }
  }
  FloatArray block_totals = allocate_zeros({std::ssize(blocks)});
  FloatArray gradient = allocate_zeros({range.size(), source.rows.column_count});
  const GradientRequest request{.block_weights = block_weights,
                                .gradient_range = range,
                                .block_totals = block_totals.mutable_data(),
                                .gradient = gradient.mutable_data()};
  call_without_gil(compute_gradient, loop, request);
  return std::tuple(block_totals, gradient);
}

FloatArray call_multiply_gram(const TileLoop& loop, const FloatArray& matrix) {
  const auto view = view_matrix("matrix", matrix, loop.sources[0].row_count);
  FloatArray product = allocate_zeros({loop.count_channels(), view.row_count, view.column_count});
  if (product.size() > 0) call_without_gil(multiply_gram, loop, view, product.mutable_data());
  return product;
}

auto call_merge_neighbors(const TileLoop& loop, const FloatArray& distances,
                          const IndexArray& indices, const FloatArray& tie_keys) {
  const Index row_count = loop.sources[0].row_count;
  require(loop.count_channels() == 1, "loop must have exactly 1 kernel, got {}",
          loop.count_channels());
  for (const Block& block : loop.grid.get_blocks()) {
    require(block.shape != BlockShape::kDiagonal, "loop must have no DIAGONAL block");
  }
  const Index count = view_matrix("distances", distances, row_count).column_count;
  check_shape("indices", indices, {row_count, count});
  check_shape("tie_keys", tie_keys, {row_count});
  FloatArray merged_distances({row_count, count}, distances.data());
  IndexArray merged_indices({row_count, count}, indices.data());
  for (Index k = 0; k < merged_indices.size(); ++k) {
    check_bounds("each value of indices", merged_indices.data()[k], kNoNeighbor, row_count - 1);
  }
  const NeighborLists lists{.distances = view_output(merged_distances),
                            .indices = view_output(merged_indices),
                            .tie_keys = tie_keys.data()};
  if (count > 0) call_without_gil(merge_neighbors, loop, lists);
  return std::tuple(merged_distances, merged_indices);
}

FloatArray call_evaluate_block(const TileLoop& loop) {
  const Block& block = get_single_block(loop);
  check_single_part(loop);
  if (block.shape != BlockShape::kDiagonal) {
    check_bounds("the block's row count", block.rows.size(), 0,
                 kMaxCount / std::max<Index>(block.columns.size(), 1));
  }
  FloatArray values({loop.count_channels(), count_block_entries(block, block.columns.size())});
  call_without_gil(evaluate_block, loop, view_output(values));
  return values;
}

StoredGramPair create_stored_pair(const TileLoop& loop,
                                  const std::array<double, 2>& scale_factors) {
  const Block& block = get_single_block(loop);
  const Range rows{0, loop.sources[0].row_count};
  check_single_part(loop);
  check_bounds("the row count", rows.size(), 1, StoredGramPair::kMaxRowCount);
  require(loop.count_channels() == 2, "loop must have exactly 2 kernels, got {}",
          loop.count_channels());
  require(block.rows == rows && block.columns == rows && block.shape == BlockShape::kOffDiagonal,
          "the block must be OFF_DIAGONAL, with range({}) as its rows and columns", rows.size());
  for (const double scale_factor : scale_factors) check_scale_factor(scale_factor);
  return call_without_gil([&] { return StoredGramPair(loop, scale_factors); });
}

FloatArray call_compute_permuted_products(const StoredGramPair& pair,
                                          const IndexArray& permutations,
                                          const ParallelOptions& parallel) {
  const auto view = view_matrix("permutations", permutations, kAnySize, pair.get_row_count());
  FloatArray products = allocate_zeros({view.row_count});
  double* const output = products.mutable_data();
  call_without_gil([&] { pair.compute_permuted_products(view, parallel, output); });
  return products;
}

}  // namespace

void bind_reductions(py::module_& module) {
  using py::literals::operator""_a;
  module.def("compute_sums", &call_compute_sums, "loop"_a, "totals"_a, "row_sums"_a,
             "Returns the fields of GramSums.");
  module.def("compute_quadratic_forms", &call_compute_quadratic_forms, "loop"_a, "totals"_a,
             "row_sums"_a, "assignments"_a, "fraction"_a, "scale_factor"_a,
             "Returns the fields of GramSums, then the [kernel, assignment] forms.");
  module.def("compute_bin_sums", &call_compute_bin_sums, "loop"_a, "totals"_a, "row_edges"_a,
             "column_edges"_a, "weights"_a = py::none(),
             "Returns the [product, block] totals and the [kernel, column bin, row bin] sums.");
  module.def("compute_gradient", &call_compute_gradient, "loop"_a, "block_weights"_a,
             "gradient_start"_a, "gradient_stop"_a,
             "Returns each block's sum and the gradient. Further sources weight the pairs.");
  module.def("multiply_gram", &call_multiply_gram, "loop"_a, "matrix"_a);
  module.def("merge_neighbors", &call_merge_neighbors, "loop"_a, "distances"_a, "indices"_a,
             "tie_keys"_a, "Returns the fields of NeighborLists.");
  module.def("evaluate_block", &call_evaluate_block, "loop"_a);
  py::class_<StoredGramPair>(module, "StoredGramPair")
      .def(py::init(&create_stored_pair), "loop"_a, "scale_factors"_a)
      .def("compute_permuted_products", &call_compute_permuted_products, "permutations"_a,
           "parallel"_a);
}

}  // namespace mmdkit
