// One SIMD register with arithmetic operators, over Eigen's packet layer.
#pragma once

#include <Eigen/Core>
#include <utility>

#include "runtime/index.hpp"

// Compiles a function separately with all its callees inlined, so that it can use every register.
#if defined(__GNUC__)
#define MMDKIT_HOT_LOOP __attribute__((noinline, flatten))
#else
#define MMDKIT_HOT_LOOP __declspec(noinline)
#endif

namespace mmdkit {

namespace packet = Eigen::internal;

#if defined(EIGEN_VECTORIZE_AVX512) || EIGEN_ARCH_ARM64
constexpr int kRegisterCount = 32;
#else
constexpr int kRegisterCount = 16;
#endif

template <class T>
struct Vec {
  using Packet = typename packet::packet_traits<T>::type;
  static constexpr int kLanes = packet::packet_traits<T>::size;
  Packet raw;

  Vec() = default;
  Vec(Packet value) : raw(value) {}
  Vec(T value) : raw(packet::pset1<Packet>(value)) {}
  static Vec load(const T* source) { return packet::ploadu<Packet>(source); }
  void store(T* destination) const { packet::pstoreu(destination, raw); }

  friend Vec operator+(Vec a, Vec b) { return packet::padd(a.raw, b.raw); }
  friend Vec operator-(Vec a, Vec b) { return packet::psub(a.raw, b.raw); }
  friend Vec operator*(Vec a, Vec b) { return packet::pmul(a.raw, b.raw); }
  friend Vec operator/(Vec a, Vec b) { return packet::pdiv(a.raw, b.raw); }
  friend Vec multiply_add(Vec a, Vec b, Vec c) { return packet::pmadd(a.raw, b.raw, c.raw); }
  friend Vec min(Vec a, Vec b) { return packet::pmin(a.raw, b.raw); }
  friend Vec max(Vec a, Vec b) { return packet::pmax(a.raw, b.raw); }
  friend Vec abs(Vec a) { return packet::pabs(a.raw); }
  friend Vec sqrt(Vec a) { return packet::psqrt(a.raw); }
#if EIGEN_MAJOR_VERSION >= 5
  friend Vec log1p(Vec a) { return packet::generic_log1p(a.raw); }
#else
  friend Vec log1p(Vec a) { return packet::generic_plog1p(a.raw); }
#endif
  friend T sum_lanes(Vec a) { return packet::predux(a.raw); }
  // `value` in the lanes where `condition` is positive, zero in the others.
  friend Vec select_positive(Vec condition, Vec value) {
    return packet::pand(packet::pcmp_lt(Vec(T(0)).raw, condition.raw), value.raw);
  }
};

// Inlines body(0) ... body(Count - 1), so that arrays indexed by the argument stay in registers.
template <class Body, int... I>
EIGEN_ALWAYS_INLINE void unroll(const Body& body, std::integer_sequence<int, I...>) {
  (body(I), ...);
}

template <int Count, class Body>
EIGEN_ALWAYS_INLINE void unroll(const Body& body) {
  unroll(body, std::make_integer_sequence<int, Count>{});
}

// output[i] = function(inputs[i]...) for `size` values, a multiple of the lane count.
template <class T, class Function, class... Input>
EIGEN_ALWAYS_INLINE void transform_vectors(Index size, T* output, Function function,
                                           const Input*... inputs) {
  for (Index offset = 0; offset < size; offset += Vec<T>::kLanes) {
    function(Vec<T>::load(inputs + offset)...).store(output + offset);
  }
}

// Loads a square of lanes x lanes values row by row, and transposes it.
template <class T, class GetRowAddress>
EIGEN_ALWAYS_INLINE auto load_transposed(const GetRowAddress& get_row_address) {
  packet::PacketBlock<typename Vec<T>::Packet, Vec<T>::kLanes> square;
  unroll<Vec<T>::kLanes>(
      [&](int lane) { square.packet[lane] = Vec<T>::load(get_row_address(lane)).raw; });
  packet::ptranspose(square);
  return square;
}

}  // namespace mmdkit
