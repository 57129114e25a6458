#include "runtime/thread_pool.hpp"

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/fork.hpp"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace mmdkit {
namespace {

// Untouched address space, held while threads start so that their stacks cannot exhaust RLIMIT_AS.
class AddressSpaceReservation {
 public:
  explicit AddressSpaceReservation(int thread_count)
      : block_(std::malloc(static_cast<std::size_t>(thread_count + 2) << 24)) {}
  AddressSpaceReservation(const AddressSpaceReservation&) = delete;
  ~AddressSpaceReservation() { std::free(block_); }
  explicit operator bool() const { return block_ != nullptr; }

 private:
  void* volatile block_;
};

// glibc allocates a thread's exception state on first use, and aborts if it cannot. That first use
// must not be a std::bad_alloc.
void allocate_exception_state() {
  [[maybe_unused]] const volatile int exception_count = std::uncaught_exceptions();
}

// Returns the number of threads that ran `body`. Fewer threads give the same result.
int run_on_std_threads(int thread_count, const std::function<void()>& body) {
  std::vector<std::thread> threads;
  std::mutex startup_mutex;
  try {
    const std::lock_guard startup_lock(startup_mutex);
    const AddressSpaceReservation reservation(thread_count);
    while (reservation && std::ssize(threads) + 1 < thread_count) {
      threads.emplace_back([&] {
        startup_mutex.lock();
        startup_mutex.unlock();
        body();
      });
    }
  } catch (const std::exception&) {
  }
  body();
  for (std::thread& thread : threads) thread.join();
  return static_cast<int>(threads.size()) + 1;
}

#ifdef _OPENMP
thread_local int pool_size = 1;

// libgomp aborts if thread creation fails. Verify with std::thread that `thread_count` threads can
// start before enlarging the pool.
bool can_start_threads(int thread_count) {
  const AddressSpaceReservation reservation(thread_count);
  return reservation && run_on_std_threads(thread_count, [] {}) == thread_count;
}
#endif

}  // namespace

void run_on_threads(int thread_count, [[maybe_unused]] int max_thread_count,
                    const std::function<void()>& body) {
  const std::function<void()> run_body = [&] {
    allocate_exception_state();
    body();
  };
  if (thread_count <= 1) return run_body();
#ifdef _OPENMP
  if (!is_forked_child() && (thread_count <= pool_size || can_start_threads(thread_count))) {
    // libgomp terminates the threads that a team omits, and the next team would restart them.
    const int team_size = pool_size = std::max(thread_count, std::min(pool_size, max_thread_count));
#pragma omp parallel num_threads(team_size)
    run_body();
    return;
  }
#endif
  run_on_std_threads(thread_count, run_body);
}

#ifdef _OPENMP
void release_thread_pool() {
#ifdef __linux__
  omp_pause_resource_all(omp_pause_soft);
  pool_size = 1;
#endif
}

int get_thread_limit() { return std::min(omp_get_max_threads(), omp_get_num_procs()); }
bool has_openmp() { return true; }
#else
void release_thread_pool() {}

// joblib and Dask limit their workers through this variable, with or without OpenMP.
int get_thread_limit() {
  const int core_count = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  const char* const setting = std::getenv("OMP_NUM_THREADS");
  const int requested_count = setting ? std::atoi(setting) : 0;
  return requested_count > 0 ? std::min(requested_count, core_count) : core_count;
}

bool has_openmp() { return false; }
#endif

}  // namespace mmdkit
