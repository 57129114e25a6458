#include "tiling/grid.hpp"

#include <cmath>
#include <utility>

namespace mmdkit {
namespace {

Index count_triangle_entries(Index size) { return size * (size + 1) / 2; }

Index count_chunks(const Block& block, Index chunk_size) {
  const Index row_slice_count = ceil_div(block.rows.size(), chunk_size);
  if (block.shape == BlockShape::kUpper) return count_triangle_entries(row_slice_count);
  if (block.shape == BlockShape::kDiagonal) return row_slice_count;
  return row_slice_count * ceil_div(block.columns.size(), chunk_size);
}

}  // namespace

Grid::Grid(std::vector<Block> blocks, Index chunk_size, Index part_index, Index part_count)
    : blocks_(std::move(blocks)), chunk_size_(chunk_size) {
  chunk_offsets_.reserve(blocks_.size() + 1);
  chunk_offsets_.push_back(0);
  for (const Block& block : blocks_) {
    chunk_offsets_.push_back(chunk_offsets_.back() + count_chunks(block, chunk_size));
  }
  const Index total = chunk_offsets_.back();
  part_chunks_ = {total * part_index / part_count, total * (part_index + 1) / part_count};
}

// Chunks are in column-major order, so a thread often reuses the columns that it has packed.
Chunk Grid::get_chunk(Index index) const {
  index += part_chunks_.begin;
  const Index block_index =
      std::ranges::upper_bound(chunk_offsets_, index) - chunk_offsets_.begin() - 1;
  Chunk chunk{blocks_[block_index], block_index};
  index -= chunk_offsets_[block_index];

  Index row_slice = index, column_slice = index;
  if (chunk.shape == BlockShape::kUpper) {
    column_slice = static_cast<Index>(std::sqrt(2.0 * static_cast<double>(index)));
    while (count_triangle_entries(column_slice) > index) --column_slice;
    row_slice = index - count_triangle_entries(column_slice);
  } else if (chunk.shape != BlockShape::kDiagonal) {
    const Index row_slice_count = ceil_div(chunk.rows.size(), chunk_size_);
    row_slice = index % row_slice_count;
    column_slice = index / row_slice_count;
  }
  chunk.rows = chunk.rows.get_slice(row_slice, chunk_size_);
  chunk.columns = chunk.columns.get_slice(column_slice, chunk_size_);
  return chunk;
}

}  // namespace mmdkit
