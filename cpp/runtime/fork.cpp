#include "runtime/fork.hpp"

#if defined(_OPENMP) && defined(__linux__)
#include <pthread.h>

#include <atomic>
#include <fstream>
#include <sstream>
#include <string>

#include "runtime/thread_pool.hpp"

namespace mmdkit {
namespace {

std::atomic<bool> has_forked{false};

// A fork before this module loaded ran no handler, but the kernel records it in the process flags.
bool has_forked_without_exec() {
  constexpr unsigned long kForkNoExec = 0x40;
  constexpr int kFieldsBeforeFlags = 6;
  std::string line, ignored_field;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  for (int field = 0; field < kFieldsBeforeFlags; ++field) fields >> ignored_field;
  unsigned long flags = 0;
  fields >> flags;
  return (flags & kForkNoExec) != 0;
}

}  // namespace

void register_fork_handlers() {
  has_forked = has_forked_without_exec();
  // Releasing the pool first keeps OpenMP usable in the child for other libraries.
  pthread_atfork(release_thread_pool, nullptr, [] { has_forked = true; });
}

bool is_forked_child() { return has_forked; }

}  // namespace mmdkit
#else
namespace mmdkit {

void register_fork_handlers() {}
bool is_forked_child() { return false; }

}  // namespace mmdkit
#endif
