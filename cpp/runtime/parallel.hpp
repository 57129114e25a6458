// The one parallel loop.
#pragma once

#include <functional>

#include "runtime/index.hpp"

namespace mmdkit {

struct ParallelOptions {
  int thread_count = 1;
  // Called a few times a second on the calling thread with the completed fraction. It may throw to
  // cancel the loop.
  std::function<void(double)> poll;
};

// Adds the result of one task to the shared output. It may be empty.
using Merge = std::function<void()>;
using Worker = std::function<Merge(Index task)>;

// Each thread creates a worker and claims tasks from 0 ... task_count - 1 dynamically. Merges run
// one at a time in task order, so the output does not depend on the thread count.
void parallel_for(Index task_count, const ParallelOptions& options,
                  const std::function<Worker()>& create_worker);

// Calls body(slice) for each slice of `slice_size` indices below `count`. The slices must write to
// disjoint outputs.
void parallel_for_slices(Index count, Index slice_size, const ParallelOptions& options,
                         const std::function<void(Range)>& body);

// Calls body(row) for each row of an output with `column_count` values per row.
void parallel_for_rows(Index row_count, Index column_count, const ParallelOptions& options,
                       const std::function<void(Index)>& body);

// Returns the merge that runs `first` and then `second`.
Merge chain_merges(Merge first, Merge second);

}  // namespace mmdkit
