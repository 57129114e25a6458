// A tile is a few hundred bytes of rows by a few dozen columns, so that it stays in the L1 cache.
// A panel is the tiles of a chunk that share their rows. The sizes are the same on every CPU.
#pragma once

#include <numeric>

#include "runtime/index.hpp"

namespace mmdkit {

template <class T>
constexpr Index kPanelRows = 256 / sizeof(T);
constexpr Index kTileColumns = 48;
template <class T>
constexpr Index kTileSize = kPanelRows<T> * kTileColumns;

// A square chunk whose size is a multiple of this holds only complete tiles.
constexpr Index kChunkSizeStep = std::lcm(kPanelRows<float>, kTileColumns);

}  // namespace mmdkit
