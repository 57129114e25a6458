// Releasing the GIL and acquiring it again.
//
// These classes restore the saved thread state. pybind11's gil_scoped_acquire looks it up instead,
// which is unsafe on a daemon thread once the interpreter has finalized.
#pragma once

#include <pybind11/pybind11.h>

#include <stdexcept>

namespace mmdkit {

inline thread_local PyThreadState* saved_thread_state = nullptr;

struct ScopedGilRelease {
  ScopedGilRelease() { saved_thread_state = PyEval_SaveThread(); }
  ScopedGilRelease(const ScopedGilRelease&) = delete;
  ~ScopedGilRelease() { PyEval_RestoreThread(saved_thread_state); }
};

// For use inside a ScopedGilRelease, on the same thread.
struct ScopedGilAcquire {
  ScopedGilAcquire() {
    if (!saved_thread_state) throw std::logic_error("only the calling thread may run Python code");
    PyEval_RestoreThread(saved_thread_state);
  }
  ScopedGilAcquire(const ScopedGilAcquire&) = delete;
  ~ScopedGilAcquire() { saved_thread_state = PyEval_SaveThread(); }
};

// Evaluate the arguments of a call that needs the GIL before passing them here.
template <class Function, class... Arguments>
auto call_without_gil(Function function, Arguments&&... arguments) {
  const ScopedGilRelease release;
  return function(std::forward<Arguments>(arguments)...);
}

}  // namespace mmdkit
