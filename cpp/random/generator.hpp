// Random numbers that depend on (seed, stream) alone, on every platform.
#pragma once

#include <cstdint>

#include "runtime/index.hpp"

namespace mmdkit {

// A Weyl sequence through a 64-bit mixing function (SplitMix64).
class RandomGenerator {
 public:
  RandomGenerator(std::uint64_t seed, std::uint64_t stream)
      : state_(mix_bits(mix_bits(seed + kIncrement) + stream)) {}

  std::uint64_t generate_word() { return mix_bits(state_ += kIncrement); }

  // Exactly uniform on 0 ... bound - 1.
  Index generate_index(Index bound) {
    const auto range = static_cast<std::uint64_t>(bound);
    if (range >> 32) {
      std::uint64_t value = generate_word();
      while (value < (0 - range) % range) value = generate_word();
      return static_cast<Index>(value % range);
    }
    constexpr std::uint64_t kLowMask = 0xffffffff;
    std::uint64_t scaled = (generate_word() & kLowMask) * range;
    while ((scaled & kLowMask) < range && (scaled & kLowMask) < (kLowMask + 1) % range) {
      scaled = (generate_word() & kLowMask) * range;
    }
    return static_cast<Index>(scaled >> 32);
  }

 private:
  static constexpr std::uint64_t kIncrement = 0x9e3779b97f4a7c15;

  static std::uint64_t mix_bits(std::uint64_t value) {
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
  }

  std::uint64_t state_;
};

}  // namespace mmdkit
