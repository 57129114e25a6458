// Aligned scratch memory. A few large blocks are cached for the next call, because page faults on
// fresh memory cost a small call on wide rows more than its arithmetic does.
#pragma once

#include <cstddef>
#include <vector>

#include "runtime/index.hpp"

namespace mmdkit {

constexpr Index kCacheLineBytes = 64;

void* allocate_block(std::size_t byte_count);
void release_block(void* block, std::size_t byte_count) noexcept;

template <class T>
struct PoolAllocator {
  using value_type = T;
  PoolAllocator() = default;
  template <class Other>
  PoolAllocator(const PoolAllocator<Other>&) {}

  T* allocate(std::size_t count) { return static_cast<T*>(allocate_block(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) { release_block(block, count * sizeof(T)); }
  bool operator==(const PoolAllocator&) const = default;
};

// Buffer<T>(size) holds zeros if T is a number.
template <class T>
using Buffer = std::vector<T, PoolAllocator<T>>;

}  // namespace mmdkit
