#include "reductions/matmul.hpp"

#include "reductions/pair_accumulator.hpp"
#include "tiling/reduce_tiles.hpp"

namespace mmdkit {
namespace {

// Multiplies in float64 even if the tiles are float32, because the matrix may have any range, and
// float32 sums of repeated values would break the accuracy contract.
class MatmulReduction {
 public:
  MatmulReduction(const RowSet& matrix, Index channel_count, double* output)
      : accumulators_(channel_count, PairAccumulator<double>(matrix)),
        channel_stride_(matrix.row_count * matrix.column_count),
        output_(output) {}

  void begin_chunk(const Chunk& chunk) {
    for (PairAccumulator<double>& accumulator : accumulators_) {
      accumulator.begin_chunk(chunk, chunk.row_output != kNoOutput,
                              chunk.column_output != kNoOutput);
    }
  }

  template <class T>
  void add_tile(const Tile<T>& tile) {
    constexpr Index kRows = kPanelRows<double>;  // a float32 tile is two float64 tiles tall
    for (Index channel = 0; channel < std::ssize(accumulators_); ++channel) {
      PairAccumulator<double>& accumulator = accumulators_[channel];
      if (!accumulator.is_enabled()) return;
      for (Index slice = 0; slice * kRows < tile.rows.size(); ++slice) {
        const T* input = tile.get_channel(channel) + slice * kRows;
        double* weights = accumulator.get_weights();
        for (Index k = 0; k < tile.columns.size(); ++k, input += kPanelRows<T>, weights += kRows) {
          for (Index row = 0; row < kRows; ++row) weights[row] = input[row];
        }
        accumulator.add_pairs(Metric::kDot, tile.rows.get_slice(slice, kRows), tile.columns);
      }
    }
  }

  void end_panel(Range) {}

  Merge end_chunk() {
    std::vector<Merge> merges;
    for (Index channel = 0; channel < std::ssize(accumulators_); ++channel) {
      merges.push_back(accumulators_[channel].end_chunk(1, output_ + channel * channel_stride_, 0));
    }
    return [merges = std::move(merges)] {
      for (const Merge& merge : merges) {
        if (merge) merge();
      }
    };
  }

 private:
  std::vector<PairAccumulator<double>> accumulators_;
  Index channel_stride_;
  double* output_;
};

}  // namespace

void multiply_gram(const TileLoop& loop, MatrixView<const double> matrix, double* output) {
  constexpr Index kElementBytes = sizeof(double);
  const StridedArray array{.data = reinterpret_cast<const char*>(matrix.data),
                           .element_type = ElementType::kFloat64,
                           .row_count = matrix.row_count,
                           .row_stride = matrix.column_count * kElementBytes,
                           .column_stride = kElementBytes};
  const RowSet rows{
      .arrays = {array}, .row_count = matrix.row_count, .column_count = matrix.column_count};
  const MatmulReduction reduction(rows, loop.count_channels(), output);
  dispatch_precision(loop, [&]<class T>() { reduce_tiles<T>(loop, reduction); });
}

}  // namespace mmdkit
