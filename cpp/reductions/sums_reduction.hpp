// The reduction behind compute_sums, which other reductions fuse with their own.
#pragma once

#include "reductions/sums.hpp"
#include "tiling/reduce_tiles.hpp"

namespace mmdkit {

// T is float or double.
template <class T>
class SumsReduction {
 public:
  explicit SumsReduction(const SumsRequest& request);

  void begin_chunk(const Chunk& chunk);
  void add_tile(const Tile<T>& tile);
  void end_panel(Range rows);
  Merge end_chunk();

 private:
  const SumsRequest& request_;
  Chunk chunk_;
  // Total products come first, then row products.
  Buffer<PanelSums<T>> panel_sums_;
  std::vector<double> totals_;
  // Per row product. A column's lanes are added together only when the chunk ends.
  Buffer<Eigen::Array<double, 8, 1>> column_lanes_;
  std::vector<double> row_sums_;
};

}  // namespace mmdkit
