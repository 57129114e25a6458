#include "reductions/block_values.hpp"

#include "reductions/store.hpp"

namespace mmdkit {

void evaluate_block(const TileLoop& loop, MatrixView<double> output) {
  const Block block = loop.grid.get_blocks()[0];
  dispatch_precision(loop, [&]<class T>() {
    store_tiles<T>(loop, [=](Index channel, Index column, Range rows, const T* values) {
      column -= block.columns.begin;
      const Index first_row = rows.begin - block.rows.begin;
      double* const destination = output[channel] + count_block_entries(block, column);
      if (block.shape == BlockShape::kDiagonal) {
        *destination = values[column - first_row];
      } else {
        const Index row_count = block.shape == BlockShape::kUpper ? column : block.rows.size();
        std::copy_n(values, std::min(rows.size(), row_count - first_row), destination + first_row);
      }
    });
  });
}

}  // namespace mmdkit
