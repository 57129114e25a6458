// Multiplies tiles of weights by dense rows, for gradients and for Gram matrix products.
//
// For each pair (i, j), it adds weight(i, j) d(x[i], x[j]) to the sum of row i, and
// weight(i, j) d(x[j], x[i]) to that of row j, where d is a metric's `differentiate`. For the dot
// product d(a, b) = b, which gives the product of the tile and the rows. Differences are computed
// directly, because weights can be huge where two rows nearly coincide.
#pragma once

#include "kernels/specification.hpp"
#include "runtime/parallel.hpp"
#include "simd/buffer.hpp"
#include "tiling/grid.hpp"
#include "tiling/rows.hpp"

namespace mmdkit {

// T is float or double.
template <class T>
class PairAccumulator {
 public:
  explicit PairAccumulator(const RowSet& rows);

  // The flags select the sides of the chunk whose sums are computed.
  void begin_chunk(const Chunk& chunk, bool sums_rows, bool sums_columns);
  bool is_enabled() const { return rows_.is_enabled || columns_.is_enabled; }

  // One tile of T, for the caller to fill before each add_pairs.
  T* get_weights() { return weights_.data(); }
  void add_pairs(Metric metric, Range rows, Range columns);

  // The merge adds `factor` times the sums to `output`, whose first row is number `first_row`.
  Merge end_chunk(double factor, double* output, Index first_row);

 private:
  // The rows on one side of a chunk and their sums, both as [row][coordinate].
  struct Side {
    Range range;
    bool is_enabled = false;
    Buffer<T> values, sums;
  };

  void load_side(Side& side, Range range, bool is_enabled);
  Merge flush_side(Side& side, double factor, double* output, Index first_row);
  Range get_paired_rows(Range rows, Index first_column, Index column_count) const;

  template <class M, bool SumsRows, bool SumsColumns>
  void add_all_coordinates(Range rows, Range columns);
  template <class M, bool SumsRows, bool SumsColumns, int VectorCount>
  void add_coordinates(Range rows, Range columns, Index first_coordinate);

  const RowSet& data_;
  Index stride_;
  Chunk chunk_;
  Side rows_, columns_;
  Buffer<T> weights_;
};

}  // namespace mmdkit
