// The one tile loop. Every quadratic computation is some sources of tiles times a reduction.
#pragma once

#include <concepts>
#include <memory>

#include "tiling/sources.hpp"
#include "tiling/tile.hpp"

namespace mmdkit {

// Each thread has its own copy of a reduction. The merge that end_chunk returns adds the chunk's
// partial sums to the output, and merges run in chunk order.
template <class R, class T>
concept Reduction = std::copy_constructible<R> &&
                    requires(R reduction, const Chunk& chunk, const Tile<T>& tile, Range rows) {
                      reduction.begin_chunk(chunk);
                      reduction.add_tile(tile);
                      reduction.end_panel(rows);
                      { reduction.end_chunk() } -> std::same_as<Merge>;
                    };

// The columns of the tiles that hold the chunk's pairs in `rows`.
inline Range get_panel_columns(const Chunk& chunk, Range rows) {
  if (chunk.shape == BlockShape::kUpper) {
    return {std::max(chunk.columns.begin, rows.begin), chunk.columns.end};
  }
  if (chunk.shape == BlockShape::kDiagonal) {
    const Index shift = chunk.columns.begin - chunk.rows.begin;
    return {rows.begin + shift, rows.end + shift};
  }
  return chunk.columns;
}

template <class T, Reduction<T> R>
Merge reduce_chunk(const Chunk& chunk, TileGenerator<T>& generator, R& reduction) {
  generator.begin_chunk(chunk);
  reduction.begin_chunk(chunk);
  for (Index row = chunk.rows.begin; row < chunk.rows.end; row += kPanelRows<T>) {
    const Range rows{row, std::min(row + kPanelRows<T>, chunk.rows.end)};
    const Range panel_columns = get_panel_columns(chunk, rows);
    generator.begin_panel(rows);
    for (Index column = panel_columns.begin; column < panel_columns.end; column += kTileColumns) {
      const Range columns{column, std::min(column + kTileColumns, panel_columns.end)};
      reduction.add_tile(generator.generate_tile(chunk.shape, rows, columns));
    }
    reduction.end_panel(rows);
  }
  return reduction.end_chunk();
}

template <class T, Reduction<T> R>
void reduce_tiles(const TileLoop& loop, const R& reduction) {
  struct ThreadState {
    ThreadState(const TileLoop& tile_loop, const R& prototype)
        : generator(tile_loop), thread_reduction(prototype) {}
    TileGenerator<T> generator;
    R thread_reduction;
  };
  parallel_for(loop.grid.get_chunk_count(), loop.parallel, [&]() -> Worker {
    return [&loop, state = std::make_shared<ThreadState>(loop, reduction)](Index task) {
      return reduce_chunk(loop.grid.get_chunk(task), state->generator, state->thread_reduction);
    };
  });
}

// Calls the template lambda `body` with the floating-point type of the loop's tiles.
template <class Body>
void dispatch_precision(const TileLoop& loop, const Body& body) {
  loop.use_float32 ? body.template operator()<float>() : body.template operator()<double>();
}

// Two reductions over the same tiles.
template <class First, class Second>
struct FusedReduction {
  First first;
  Second second;

  void begin_chunk(const Chunk& chunk) {
    first.begin_chunk(chunk);
    second.begin_chunk(chunk);
  }
  template <class T>
  void add_tile(const Tile<T>& tile) {
    first.add_tile(tile);
    second.add_tile(tile);
  }
  void end_panel(Range rows) {
    first.end_panel(rows);
    second.end_panel(rows);
  }
  Merge end_chunk() { return chain_merges(first.end_chunk(), second.end_chunk()); }
};

template <class T, Reduction<T> First, Reduction<T> Second>
void reduce_tiles(const TileLoop& loop, First first, Second second) {
  reduce_tiles<T>(loop, FusedReduction<First, Second>{std::move(first), std::move(second)});
}

}  // namespace mmdkit
