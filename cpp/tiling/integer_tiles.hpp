// float32 tiles of squared distances or inner products from 16-bit integers, which take half the
// multiplications of floats.
#pragma once

#include <memory>

#include "kernels/specification.hpp"
#include "tiling/grid.hpp"
#include "tiling/rows.hpp"

namespace mmdkit {

// Each method returns false if integers are too inaccurate for its rows. The caller must then
// compute the rest of the chunk in floating point. The answers depend on the chunk alone.
class IntegerTiles {
 public:
  virtual ~IntegerTiles() = default;
  virtual bool begin_chunk(const Chunk& chunk) = 0;
  virtual bool begin_panel(Range rows) = 0;
  virtual bool fill_tile(Range columns, float* tile) = 0;
};

// `max_error` bounds the RMS error of the metric in each panel. Returns null if it is 0, or if the
// instruction set, the metric or a categorical column has no integer form.
std::unique_ptr<IntegerTiles> create_integer_tiles(const RowSet& rows, Metric metric,
                                                   double max_error);

}  // namespace mmdkit
