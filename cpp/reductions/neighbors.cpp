// The order of the entries is total, so a list does not depend on the order of its insertions.
// Threads therefore merge their candidates into the shared lists at any time, not in chunk order.
#include "reductions/neighbors.hpp"

#include <array>
#include <atomic>
#include <limits>
#include <mutex>
#include <span>
#include <utility>

#include "tiling/reduce_tiles.hpp"

namespace mmdkit {
namespace {

struct Entry {
  double distance;
  std::int64_t index;
};

class SharedLists {
 public:
  explicit SharedLists(const NeighborLists& lists)
      : lists_(lists), last_(lists.distances.column_count - 1), limits_(lists.distances.row_count) {
    for (Index row = 0; row < std::ssize(limits_); ++row) update_limit(row);
  }

  // No larger distance can enter the list. A stale limit is higher, and so only costs time.
  double get_limit(Index row) const { return limits_[row].load(std::memory_order_relaxed); }

  void merge(Index row, std::span<Entry> candidates) {
    std::ranges::sort(candidates, [this](Entry a, Entry b) { return precedes(a, b); });
    const std::lock_guard lock(mutexes_[row / kRowsPerMutex % kMutexCount]);
    double* const distances = lists_.distances[row];
    std::int64_t* const indices = lists_.indices[row];
    // From the end, so that entries move only once. Those beyond the last rank are dropped.
    Index rank = last_;
    for (Index count = std::ssize(candidates); count > 0;) {
      const Index output_rank = rank + count;
      const Entry candidate = candidates[count - 1];
      const bool moves_entry = rank >= 0 && precedes(candidate, {distances[rank], indices[rank]});
      const Entry entry = moves_entry ? Entry{distances[rank], indices[rank]} : candidate;
      rank -= moves_entry;
      count -= !moves_entry;
      if (output_rank > last_) continue;
      distances[output_rank] = entry.distance;
      indices[output_rank] = entry.index;
    }
    update_limit(row);
  }

 private:
  static constexpr Index kRowsPerMutex = 16, kMutexCount = 256;

  // `a` is a candidate, and `b` may be an unused entry.
  bool precedes(Entry a, Entry b) const {
    if (a.distance != b.distance) [[likely]] {
      return a.distance < b.distance;
    }
    return b.index == kNoNeighbor || std::pair(lists_.tie_keys[a.index], a.index) <
                                         std::pair(lists_.tie_keys[b.index], b.index);
  }

  void update_limit(Index row) {
    limits_[row].store(lists_.distances[row][last_], std::memory_order_relaxed);
  }

  NeighborLists lists_;
  Index last_;
  std::vector<std::atomic<double>> limits_;
  std::array<std::mutex, kMutexCount> mutexes_;
};

// One thread's candidates for the lists of one side of a chunk. Inserting them one at a time would
// move the lists between the caches of the cores so often that threads would lose time.
template <class T>
class CandidateBuffers {
 public:
  explicit CandidateBuffers(SharedLists& lists) : lists_(&lists) {}

  void begin_chunk(Range rows, bool is_enabled) {
    rows_ = rows;
    entries_.resize(rows.size() * kCapacity);
    counts_.assign(rows.size(), 0);
    limits_.assign(round_up(rows.size(), kPanelRows<T>), -std::numeric_limits<T>::infinity());
    for (Index k = 0; is_enabled && k < rows.size(); ++k) {
      limits_[k] = T(lists_->get_limit(rows.begin + k));
    }
  }

  // Returns the limits from `row` on. They admit nothing in padding rows or on a disabled side.
  const T* get_limits(Index row) const { return &limits_[row - rows_.begin]; }

  void add_candidate(Index row, Index neighbor, T distance) {
    const Index k = row - rows_.begin;
    if (!(distance <= limits_[k])) return;
    entries_[k * kCapacity + counts_[k]] = {distance, neighbor};
    if (++counts_[k] == kCapacity) flush(k);
  }

  void end_chunk() {
    for (Index k = 0; k < rows_.size(); ++k) {
      if (counts_[k] > 0) flush(k);
    }
  }

 private:
  static constexpr Index kCapacity = 16;

  void flush(Index k) {
    Entry* const first = &entries_[k * kCapacity];
    lists_->merge(rows_.begin + k, {first, first + std::exchange(counts_[k], 0)});
    limits_[k] = T(lists_->get_limit(rows_.begin + k));
  }

  SharedLists* lists_;
  Range rows_;
  std::vector<Entry> entries_;
  std::vector<Index> counts_;
  std::vector<T> limits_;
};

template <class T>
class NeighborReduction {
 public:
  explicit NeighborReduction(SharedLists& lists) : row_buffers_(lists), column_buffers_(lists) {}

  void begin_chunk(const Chunk& chunk) {
    shape_ = chunk.shape;
    row_buffers_.begin_chunk(chunk.rows, chunk.row_output != kNoOutput);
    column_buffers_.begin_chunk(chunk.columns, chunk.column_output != kNoOutput);
  }

  void add_tile(const Tile<T>& tile) {
    const auto row_limits = map_column(row_buffers_.get_limits(tile.rows.begin), 0);
    for (Index column = tile.columns.begin; column < tile.columns.end; ++column) {
      const auto values = map_column(tile.values, column - tile.columns.begin);
      const TileColumn<T> margins = values - row_limits.max(*column_buffers_.get_limits(column));
      if (margins.minCoeff() > 0) continue;
      const Index row_end =
          shape_ == BlockShape::kUpper ? std::min(tile.rows.end, column) : tile.rows.end;
      // Listing the rows first has no unpredictable branch.
      std::array<Index, kPanelRows<T>> offsets;
      Index count = 0;
      for (Index k = 0; k < row_end - tile.rows.begin; ++k) {
        offsets[count] = k;
        count += margins[k] <= 0;
      }
      for (const Index k : std::span(offsets.data(), offsets.data() + count)) {
        const Index row = tile.rows.begin + k;
        if (row == column && shape_ == BlockShape::kOffDiagonal) continue;
        row_buffers_.add_candidate(row, column, values[k]);
        column_buffers_.add_candidate(column, row, values[k]);
      }
    }
  }

  void end_panel(Range) {}

  Merge end_chunk() {
    row_buffers_.end_chunk();
    column_buffers_.end_chunk();
    return {};
  }

 private:
  BlockShape shape_ = BlockShape::kFull;
  CandidateBuffers<T> row_buffers_, column_buffers_;
};

}  // namespace

void merge_neighbors(const TileLoop& loop, const NeighborLists& lists) {
  SharedLists shared_lists(lists);
  dispatch_precision(loop,
                     [&]<class T>() { reduce_tiles<T>(loop, NeighborReduction<T>(shared_lists)); });
}

}  // namespace mmdkit
