#include "runtime/parallel.hpp"

#include <atomic>
#include <chrono>
#include <exception>
#include <map>
#include <mutex>
#include <thread>

#include "runtime/contention.hpp"
#include "runtime/thread_pool.hpp"

namespace mmdkit {
namespace {

constexpr std::chrono::milliseconds kPollInterval{50};

class OrderedMerges {
 public:
  void submit(Index task, Merge merge) {
    const std::lock_guard lock(mutex_);
    pending_.emplace(task, std::move(merge));
    while (!pending_.empty() && pending_.begin()->first == next_task_) {
      if (const Merge& next_merge = pending_.begin()->second) next_merge();
      pending_.erase(pending_.begin());
      ++next_task_;
    }
  }

 private:
  std::mutex mutex_;
  std::map<Index, Merge> pending_;
  Index next_task_ = 0;
};

}  // namespace

void parallel_for(Index task_count, const ParallelOptions& options,
                  const std::function<Worker()>& create_worker) {
  if (task_count <= 0) return;
  thread_local ContentionMonitor monitor;  // as each calling thread has its own pool
  const std::thread::id calling_thread = std::this_thread::get_id();
  std::atomic<Index> next_task{0};
  std::atomic<bool> has_failed{false};
  std::exception_ptr first_exception;
  OrderedMerges merges;

  // The calling thread's mean time per task. With `stops_if_long`, it returns as soon as the
  // remaining tasks are worth threads even on a busy machine.
  Seconds task_time{0};
  bool stops_if_long = false;
  const auto run_tasks = [&] {
    Index task = next_task++;
    if (task >= task_count) return;
    try {
      const bool is_caller = std::this_thread::get_id() == calling_thread;
      const Clock::time_point start_time = Clock::now();
      Clock::time_point last_poll_time = start_time;
      const Worker worker = create_worker();
      for (Index completed_count = 1; task < task_count && !has_failed;
           task = next_task++, ++completed_count) {
        merges.submit(task, worker(task));
        if (!is_caller) continue;
        const Clock::time_point now = Clock::now();
        task_time = Seconds(now - start_time) / completed_count;
        if (options.poll && now - last_poll_time > kPollInterval) {
          options.poll(static_cast<double>(task + 1) / static_cast<double>(task_count));
          last_poll_time = Clock::now();
        }
        const Seconds remaining_time = task_time * (task_count - task - 1);
        if (stops_if_long && ContentionMonitor::is_long_loop(now - start_time, remaining_time)) {
          break;
        }
      }
    } catch (...) {
      if (!has_failed.exchange(true)) first_exception = std::current_exception();
    }
  };

  if (options.thread_count > 1 && monitor.is_backing_off(Clock::now())) {
    stops_if_long = true;
    run_on_threads(1, 1, run_tasks);
    stops_if_long = false;
  }
  if (const Index remaining_count = task_count - next_task; remaining_count > 0 && !has_failed) {
    const int thread_count =
        static_cast<int>(std::min<Index>(options.thread_count, remaining_count));
    const Clock::time_point start_time = Clock::now();
    run_on_threads(thread_count, options.thread_count, run_tasks);
    if (thread_count > 1) {
      const Clock::time_point now = Clock::now();
      monitor.record_loop(task_time * remaining_count, now - start_time, now);
    }
  }
  if (first_exception) std::rethrow_exception(first_exception);
}

void parallel_for_slices(Index count, Index slice_size, const ParallelOptions& options,
                         const std::function<void(Range)>& body) {
  parallel_for(ceil_div(count, slice_size), options, [&]() -> Worker {
    return [&](Index task) {
      body(Range{0, count}.get_slice(task, slice_size));
      return Merge{};
    };
  });
}

void parallel_for_rows(Index row_count, Index column_count, const ParallelOptions& options,
                       const std::function<void(Index)>& body) {
  constexpr Index kValuesPerTask = 1 << 14;
  const Index rows_per_task = ceil_div(kValuesPerTask, column_count + 1);
  parallel_for_slices(row_count, rows_per_task, options, [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row) body(row);
  });
}

Merge chain_merges(Merge first, Merge second) {
  if (!first) return second;
  if (!second) return first;
  return [head = std::move(first), tail = std::move(second)] {
    head();
    tail();
  };
}

}  // namespace mmdkit
