// Generates tiles from a loop's sources: kernels evaluated on rows, or stored values.
#pragma once

#include <memory>
#include <vector>

#include "simd/buffer.hpp"
#include "tiling/tile.hpp"
#include "tiling/tile_loop.hpp"

namespace mmdkit {

template <class T>
class TileProducer;

// The state of one thread. T is float or double.
template <class T>
class TileGenerator {
 public:
  explicit TileGenerator(const TileLoop& loop);
  ~TileGenerator();

  void begin_chunk(const Chunk& chunk);
  void begin_panel(Range rows);
  // The tile is valid until the next call.
  Tile<T> generate_tile(BlockShape shape, Range rows, Range columns);

 private:
  const std::vector<GramSource>& sources_;
  std::vector<std::unique_ptr<TileProducer<T>>> producers_;
  Buffer<T> values_;
};

}  // namespace mmdkit
