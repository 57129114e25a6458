// The sum of each channel over every pair of a row bin and a column bin.
#pragma once

#include "reductions/sums.hpp"
#include "tiling/bins.hpp"

namespace mmdkit {

struct BinSumsRequest {
  Bins row_bins, column_bins;  // they cover the rows and the columns of every block
  Index channel_count;
  const double* weights;  // entry (i, j) is multiplied by weights[i] weights[j], unless null
  double* output;         // [channel][column bin][row bin]
};

// Computes `sums` from the same tiles.
void compute_bin_sums(const TileLoop& loop, const SumsRequest& sums, const BinSumsRequest& request);

}  // namespace mmdkit
