// The pairs of rows that a reduction visits, and their division into chunks.
#pragma once

#include <vector>

#include "runtime/index.hpp"

namespace mmdkit {

enum class BlockShape {
  kFull,
  kUpper,        // row < column
  kOffDiagonal,  // row != column
  kDiagonal,     // the k-th row with the k-th column; its tiles also hold other pairs
};

constexpr Index kNoOutput = -1;

// A rectangle of the Gram matrix.
struct Block {
  Range rows, columns;
  BlockShape shape = BlockShape::kFull;
  // The output vectors that receive its sums along rows and along columns.
  Index row_output = kNoOutput, column_output = kNoOutput;
};

// The part of a block that one task processes.
struct Chunk : Block {
  Index block_index = 0;
};

// The chunks depend on the blocks and `chunk_size` alone, never on the thread or machine count.
class Grid {
 public:
  // Holds part number `part_index` of `part_count` equal ranges of chunks.
  Grid(std::vector<Block> blocks, Index chunk_size, Index part_index, Index part_count);

  const std::vector<Block>& get_blocks() const { return blocks_; }
  Index get_chunk_size() const { return chunk_size_; }
  Index get_chunk_count() const { return part_chunks_.size(); }
  bool has_all_chunks() const { return get_chunk_count() == chunk_offsets_.back(); }
  Chunk get_chunk(Index index) const;

 private:
  std::vector<Block> blocks_;
  std::vector<Index> chunk_offsets_;  // the number of chunks before each block, then the total
  Index chunk_size_;
  Range part_chunks_;
};

}  // namespace mmdkit
