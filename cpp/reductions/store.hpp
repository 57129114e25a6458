// The reduction that stores the tiles themselves, for small inputs.
#pragma once

#include "tiling/reduce_tiles.hpp"

namespace mmdkit {

// Calls write_column(channel, column, rows, values) for each column of each tile.
template <class WriteColumn>
struct StoreReduction {
  Index channel_count;
  WriteColumn write_column;

  void begin_chunk(const Chunk&) {}
  template <class T>
  void add_tile(const Tile<T>& tile) {
    for (Index channel = 0; channel < channel_count; ++channel) {
      for (Index k = 0; k < tile.columns.size(); ++k) {
        write_column(channel, tile.columns.begin + k, tile.rows,
                     tile.get_channel(channel) + k * kPanelRows<T>);
      }
    }
  }
  void end_panel(Range) {}
  Merge end_chunk() { return {}; }  // the chunks of one block never overlap
};

template <class T, class WriteColumn>
void store_tiles(const TileLoop& loop, const WriteColumn& write_column) {
  reduce_tiles<T>(loop, StoreReduction<WriteColumn>{loop.count_channels(), write_column});
}

}  // namespace mmdkit
