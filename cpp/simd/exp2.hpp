#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <limits>

#include "simd/vector.hpp"

namespace mmdkit {

template <class T>
struct Exp2Constants;

// Minimax fits of (2^f - 1) / f on [-1/2, 1/2]; relative errors 9.2e-8 and 2.3e-16.
template <>
struct Exp2Constants<float> {
  using Bits = std::uint32_t;
  static constexpr float kExponentScale = 0x1p64f, kMinExponent = -63;
  static constexpr std::array kCoefficients{0.693146977598992f, 0.2402224208537671f,
                                            0.055507337434700856f, 0.009671512639956454f,
                                            0.0013264727140072014f};
};

template <>
struct Exp2Constants<double> {
  using Bits = std::uint64_t;
  static constexpr double kExponentScale = 0x1p512, kMinExponent = -511;
  static constexpr std::array kCoefficients{
      0.6931471805599492,    0.240226506959091,     0.05550410866448181,    0.009618129107983106,
      0.0013333558225800855, 0.0001540352999428165, 1.5252659427374817e-05, 1.321565357745193e-06,
      1.020832305530292e-07, 7.0381825747354674e-09};
};

// 2^x for x <= 0, exactly 1 at 0. It flushes to 0 at half the exponent range, so that
// neither it nor a product of two results is subnormal, which is slow on some CPUs.
template <class T>
EIGEN_ALWAYS_INLINE Vec<T> exp2(Vec<T> x) {
  using Constants = Exp2Constants<T>;
  using Bits = typename Constants::Bits;
  constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1;
  constexpr int kTermCount = static_cast<int>(Constants::kCoefficients.size());
  // Scaled at compile time. GCC would otherwise load and multiply them in the caller's loop.
  constexpr auto kCoefficients = [] {
    auto coefficients = Constants::kCoefficients;
    for (T& coefficient : coefficients) coefficient *= Constants::kExponentScale;
    return coefficients;
  }();
  // Adding this rounds x to an integer, and leaves round(x) - kMinExponent in the low bits.
  constexpr T kRoundingOffset = T(1.5) * T(Bits{1} << kMantissaBits) - Constants::kMinExponent;

  x = max(x, Constants::kMinExponent);
  const Vec<T> rounded = x + kRoundingOffset;
  const Vec<T> fraction = x - (rounded - kRoundingOffset);

  Vec<T> polynomial = kCoefficients[kTermCount - 1];
  unroll<kTermCount - 1>([&](int k) {
    polynomial = multiply_add(polynomial, fraction, kCoefficients[kTermCount - 2 - k]);
  });

  // Eigen has no packets of 64-bit integers; compilers turn this loop into one shift.
  Bits bits[Vec<T>::kLanes];
  Vec<T> power;
  std::memcpy(bits, &rounded.raw, sizeof bits);
  for (Bits& lane : bits) lane <<= kMantissaBits;
  std::memcpy(&power.raw, bits, sizeof bits);
  return multiply_add(polynomial, fraction, Constants::kExponentScale) * power;
}

}  // namespace mmdkit
