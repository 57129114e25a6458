// The description of one pass over the tiles of some Gram matrices. reduce_tiles.hpp runs it.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "kernels/evaluator.hpp"
#include "runtime/parallel.hpp"
#include "tiling/grid.hpp"
#include "tiling/rows.hpp"

namespace mmdkit {

// One chunk's values, indexed [channel][column][row] from the chunk's first entry.
struct StoredChunk {
  const double* values = nullptr;
  Index channel_stride = 0, column_stride = 0;
  MemoryOwner owner = nullptr;
};

// Supplies channels of tiles: `kernels` evaluated on `rows`, or else the values of `read_chunk`.
struct GramSource {
  Index row_count = 0, channel_count = 0;
  RowSet rows = {};
  std::vector<Kernel> kernels = {};
  bool has_derivatives = false;  // see KernelEvaluator
  double max_metric_error = 0;   // if positive, float32 tiles may come from IntegerTiles
  std::function<StoredChunk(const Chunk&)> read_chunk = nullptr;
  bool requires_calling_thread = false;
  // Optional [channel][row] values u; the pair (i, j) then gives k(i, j) - u[i] - u[j].
  const double* centering_offsets = nullptr;
  MemoryOwner owner = nullptr;
};

struct TileLoop {
  std::vector<GramSource> sources;  // channels are numbered across all of them
  Grid grid;
  bool use_float32;
  ParallelOptions parallel;

  Index count_channels() const {
    Index channel_count = 0;
    for (const GramSource& source : sources) channel_count += source.channel_count;
    return channel_count;
  }
};

}  // namespace mmdkit
