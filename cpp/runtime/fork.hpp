#pragma once

namespace mmdkit {

// Call once, when the module loads.
void register_fork_handlers();

// libgomp hangs in a forked child whose parent still held a thread pool.
bool is_forked_child();

}  // namespace mmdkit
