// One SIMD register of 32-bit integers, or of pairs of 16-bit integers. Eigen has no 16-bit
// packets.
#pragma once

#include <bit>
#include <cstdint>

#include "simd/vector.hpp"

#if defined(EIGEN_VECTORIZE_AVX2)
#define MMDKIT_HAS_INTEGER_VECTOR 1

#if defined(EIGEN_VECTORIZE_AVX512)
#define MMDKIT_INTRINSIC(name) _mm512_##name
#define MMDKIT_VNNI_ENCODING ""
#else
#define MMDKIT_INTRINSIC(name) _mm256_##name
#define MMDKIT_VNNI_ENCODING "%{vex%} "
#endif

namespace mmdkit {

struct IntegerVec {
  using Packet = decltype(MMDKIT_INTRINSIC(set1_epi32)(0));
  Packet raw;

  static IntegerVec broadcast(std::int32_t value) { return {MMDKIT_INTRINSIC(set1_epi32)(value)}; }

  // Integers are stored as the bits of floats, so that they share loads and transposition.
  static IntegerVec from_bits(Vec<float> bits) { return {std::bit_cast<Packet>(bits.raw)}; }
  Vec<float> to_bits() const { return std::bit_cast<Vec<float>::Packet>(raw); }
  Vec<float> to_float() const { return MMDKIT_INTRINSIC(cvtepi32_ps)(raw); }

  // Rounds the lanes of both arguments to 16 bits, in an order that is the same in every call.
  static IntegerVec round_to_pairs(Vec<float> a, Vec<float> b) {
    return {MMDKIT_INTRINSIC(packs_epi32)(MMDKIT_INTRINSIC(cvtps_epi32)(a.raw),
                                          MMDKIT_INTRINSIC(cvtps_epi32)(b.raw))};
  }

  // The low 32 bits of each product.
  friend IntegerVec operator*(IntegerVec a, IntegerVec b) {
    return {MMDKIT_INTRINSIC(mullo_epi32)(a.raw, b.raw)};
  }

  // Adds to each lane the inner product of its pairs in `a` and `b`. Both forms give the same
  // integers. In assembly, VNNI needs no compiler flag that older CPUs lack, and GCC cannot reorder
  // an unrolled loop until it spills the totals.
  template <bool UsesVnni>
  void add_pair_products(IntegerVec a, IntegerVec b) {
    Packet sum = raw;  // a member as an assembly operand would keep the object in memory
#if defined(__GNUC__)
    if constexpr (UsesVnni) {
      __asm__ volatile(MMDKIT_VNNI_ENCODING "vpdpwssd %2, %1, %0"
                       : "+v"(sum)
                       : "v"(a.raw), "v"(b.raw));
    } else {
      Packet products;
      __asm__ volatile("vpmaddwd %2, %1, %0" : "=v"(products) : "v"(a.raw), "v"(b.raw));
      __asm__ volatile("vpaddd %1, %0, %0" : "+v"(sum) : "v"(products));
    }
#else
    sum = MMDKIT_INTRINSIC(add_epi32)(sum, MMDKIT_INTRINSIC(madd_epi16)(a.raw, b.raw));
#endif
    raw = sum;
  }
};

}  // namespace mmdkit

#undef MMDKIT_INTRINSIC
#undef MMDKIT_VNNI_ENCODING
#endif
