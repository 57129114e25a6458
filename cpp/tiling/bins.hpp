#pragma once

#include <cstdint>

#include "runtime/index.hpp"

namespace mmdkit {

// Bin b holds the rows edges[b] <= i < edges[b + 1]. Bins may be empty.
struct Bins {
  const std::int64_t* edges;
  Index count;

  Index find_bin(Index row) const {
    return std::upper_bound(edges, edges + count, row) - edges - 1;
  }
  Range find_bins(Range rows) const { return {find_bin(rows.begin), find_bin(rows.end - 1) + 1}; }
};

}  // namespace mmdkit
