// The contents of every _core_* module. They are compiled once, and entry_point.cpp names them.
#include "bindings/bindings.hpp"
#include "runtime/fork.hpp"
#include "runtime/thread_pool.hpp"
#include "simd/vector_width.hpp"
#include "tiling/geometry.hpp"

// The module needs no GIL: its bound objects are immutable, and its only global state is atomic
// (the free lists, the fork flag) or thread-local (the pool size, the saved thread state).
PYBIND11_MODULE(bindings, module, pybind11::mod_gil_not_used()) {
  using namespace mmdkit;
  register_fork_handlers();
  module.attr("CHUNK_SIZE_STEP") = kChunkSizeStep;
  module.attr("MAX_TILE_ROWS") = kPanelRows<float>;
  module.attr("VECTOR_BITS") = get_vector_bits();
  module.def("get_thread_limit", &get_thread_limit);
  module.def("has_openmp", &has_openmp);
  bind_types(module);
  bind_reductions(module);
  bind_algorithms(module);
  bind_batched_tests(module);
  bind_xor_products(module);
  bind_selection(module);
  bind_random(module);
}
