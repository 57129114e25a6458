// Validates the arguments of compute_xor_products, which indexes its buffers by the masks.
#include "reductions/xor_products.hpp"

#include <bit>

#include "bindings/bindings.hpp"
#include "bindings/gil.hpp"
#include "bindings/sums_output.hpp"
#include "bindings/validation.hpp"

namespace mmdkit {
namespace {

constexpr Index kMaxXorChunkSize = Index{1} << 20;

void check_power_of_two(const char* name, Index value, Index minimum, Index maximum) {
  check_bounds(name, value, minimum, maximum);
  require(std::has_single_bit(std::size_t(value)), "{} must be a power of two, got {}", name,
          value);
}

void check_masks(std::span<const std::int64_t> masks, Index max_segment_size) {
  for (Index row = 0; row < std::ssize(masks); row += max_segment_size) {
    const std::int64_t mask = masks[row];
    check_bounds("each of masks", mask, 0, max_segment_size - 1);
    require((mask & (mask + 1)) == 0, "masks[{}] must be a power of two minus 1, got {}", row,
            mask);
    max_segment_size = mask + 1;
    require(row + mask < std::ssize(masks) &&
                std::ranges::count(masks.subspan(row, mask + 1), mask) == mask + 1,
            "masks must equal {} on the {} rows from row {}", mask, mask + 1, row);
  }
}

auto call_compute_xor_products(const TileLoop& loop, const IndexArray& masks,
                               const std::vector<double>& scale_factors, Index band_size,
                               KernelProducts totals, KernelProducts row_sums) {
  const Block& block = get_single_block(loop);
  const Range rows{0, loop.sources[0].row_count};
  const Index chunk_size = loop.grid.get_chunk_size();
  check_bounds("the row count", rows.size(), 1);
  require(block.rows == rows && block.shape == BlockShape::kUpper && block.row_output == 0 &&
              block.column_output == 0,
          "the block must be UPPER, with range({}) as its rows and columns, and outputs 0",
          rows.size());
  require(loop.sources.size() == 2, "loop must have exactly 2 sources, got {}",
          std::ssize(loop.sources));
  check_power_of_two("chunk_size", chunk_size, kMinBandSize, kMaxXorChunkSize);
  check_power_of_two("band_size", band_size, kMinBandSize, chunk_size);
  require(std::ssize(scale_factors) == loop.count_channels(),
          "len(scale_factors) must equal the kernel count {}, got {}", loop.count_channels(),
          std::ssize(scale_factors));
  for (const double scale_factor : scale_factors) check_scale_factor(scale_factor);
  check_shape("masks", masks, {rows.size()});
  // A copy, because another thread could change the array while the GIL is released.
  const std::vector<std::int64_t> mask_values(masks.data(), masks.data() + rows.size());
  check_masks(mask_values, chunk_size);

  const SumsOutput sums(loop, std::move(totals), std::move(row_sums), 2);
  const Index first_channel_count = loop.sources[0].channel_count;
  FloatArray products =
      allocate_zeros({first_channel_count, loop.sources[1].channel_count, mask_values[0] + 1});
  const XorProductsRequest request{.masks = mask_values,
                                   .scale_factors = scale_factors,
                                   .first_channel_count = first_channel_count,
                                   .band_size = band_size,
                                   .output = products.mutable_data()};
  call_without_gil(compute_xor_products, loop, sums.request, request);
  return std::tuple(sums.totals, sums.row_sum_totals, sums.row_sums, products);
}

}  // namespace

void bind_xor_products(py::module_& module) {
  using py::literals::operator""_a;
  // Returns the fields of GramSums, with one total over the pairs that are visited once and one
  // over those visited twice, then the scaled [first kernel, second kernel, t] products.
  module.def("compute_xor_products", &call_compute_xor_products, "loop"_a, "masks"_a,
             "scale_factors"_a, "band_size"_a, "totals"_a, "row_sums"_a);
}

}  // namespace mmdkit
