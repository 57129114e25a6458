#include "simd/buffer.hpp"

#include <array>
#include <atomic>
#include <new>

namespace mmdkit {
namespace {

// Lock-free, so that a fork cannot inherit a held lock. All free lists together hold at most 24 MB.
using FreeList = std::array<std::atomic<void*>, 6>;
constexpr std::align_val_t kAlignment{kCacheLineBytes};

// Rounds `byte_count` up to its size class, a power of two. Returns null for uncached sizes.
FreeList* find_free_list([[maybe_unused]] std::size_t& byte_count) noexcept {
#ifndef __SANITIZE_ADDRESS__
  constexpr std::size_t kMinBlockBytes = 1 << 16, kSizeClassCount = 6;
  static constinit std::array<FreeList, kSizeClassCount> free_lists{};
  for (std::size_t k = 0; k < kSizeClassCount && 2 * byte_count > kMinBlockBytes; ++k) {
    if (byte_count > kMinBlockBytes << k) continue;
    byte_count = kMinBlockBytes << k;
    return &free_lists[k];
  }
#endif
  return nullptr;
}

}  // namespace

void* allocate_block(std::size_t byte_count) {
  if (FreeList* free_list = find_free_list(byte_count)) {
    for (std::atomic<void*>& entry : *free_list) {
      if (void* block = entry.exchange(nullptr)) return block;
    }
  }
  return ::operator new(byte_count, kAlignment);
}

void release_block(void* block, std::size_t byte_count) noexcept {
  if (FreeList* free_list = find_free_list(byte_count)) {
    for (std::atomic<void*>& entry : *free_list) {
      void* expected = nullptr;
      if (entry.compare_exchange_strong(expected, block)) return;
    }
  }
  ::operator delete(block, kAlignment);
}

}  // namespace mmdkit
