// The source of threads: OpenMP's pool, or std::thread where OpenMP is absent or unsafe.
#pragma once

#include <functional>

namespace mmdkit {

// Runs `body`, which must not throw, on the caller and on other threads: `thread_count` in total
// if the system allows, and never more than `max_thread_count`.
void run_on_threads(int thread_count, int max_thread_count, const std::function<void()>& body);

// Terminates the calling thread's idle pool. The next parallel loop starts a new one.
void release_thread_pool();

// The calling thread's limit: OMP_NUM_THREADS or threadpoolctl's, within its CPU affinity.
int get_thread_limit();
bool has_openmp();

}  // namespace mmdkit
