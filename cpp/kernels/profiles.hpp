// A profile is a scalar function k of a metric m: `evaluate` is k(m) and `differentiate` is dk/dm.
// Its resolution is the change in m that can move k by about 1/4, or 0 if k has a cusp or a jump.
#pragma once

#include <numbers>
#include <stdexcept>

#include "kernels/specification.hpp"
#include "simd/exp2.hpp"

namespace mmdkit {
namespace profiles {

// Rounding can make a squared distance slightly negative.
template <class T>
Vec<T> compute_root(Vec<T> m) {
  return sqrt(max(m, T(0)));
}

// exp(-t)
template <class T>
Vec<T> compute_decay(Vec<T> t) {
  return exp2(t * T(-std::numbers::log2e));
}

// exp(-scale m)
template <class T>
struct Exponential {
  T scale;
  double get_resolution() const { return 0.25 / scale; }
  Vec<T> evaluate(Vec<T> m) const { return exp2(m * T(-std::numbers::log2e * scale)); }
  Vec<T> differentiate(Vec<T> m) const { return evaluate(m) * -scale; }
};

// exp(-scale sqrt(m))
template <class T>
struct RootExponential {
  T scale;
  double get_resolution() const { return 0; }
  Vec<T> evaluate(Vec<T> m) const {
    return exp2(compute_root(m) * T(-std::numbers::log2e * scale));
  }
  Vec<T> differentiate(Vec<T> m) const {
    return select_positive(m, evaluate(m) * (-scale / 2) / compute_root(m));
  }
};

// (1 + t) exp(-t) for nu = 3/2 and (1 + t + t^2 / 3) exp(-t) for nu = 5/2; t = scale sqrt(m)
template <class T, int TwiceNu>
struct Matern {
  T scale;
  double get_resolution() const { return 0.25 / scale / scale; }
  // The upper bound prevents the product of infinity and zero.
  Vec<T> compute_argument(Vec<T> m) const { return min(compute_root(m) * scale, T(1e4)); }
  Vec<T> evaluate(Vec<T> m) const {
    const Vec<T> t = compute_argument(m);
    return (TwiceNu == 3 ? t + T(1) : multiply_add(multiply_add(t, T(1) / 3, T(1)), t, T(1))) *
           compute_decay(t);
  }
  Vec<T> differentiate(Vec<T> m) const {
    const Vec<T> t = compute_argument(m);
    return (TwiceNu == 3 ? Vec<T>(T(1)) : (t + T(1)) * (T(1) / 3)) * compute_decay(t) *
           (-scale * scale / 2);
  }
};

// (1 + scale m)^-exponent. Exponents 1/2 and 1 need no logarithm; TwiceExponent = 0 is the general
// case.
template <class T, int TwiceExponent>
struct InversePower {
  T scale, exponent;
  double get_resolution() const { return 0.25 / scale / std::max(exponent, T(1)); }
  Vec<T> evaluate(Vec<T> m) const {
    if constexpr (TwiceExponent == 1) return T(1) / sqrt(multiply_add(m, scale, T(1)));
    if constexpr (TwiceExponent == 2) return T(1) / multiply_add(m, scale, T(1));
    return compute_decay(log1p(m * scale) * exponent);
  }
  Vec<T> differentiate(Vec<T> m) const {
    return evaluate(m) * (-exponent * scale) / multiply_add(m, scale, T(1));
  }
};

// (scale m + offset)^degree
template <class T>
struct Power {
  T scale, offset;
  int degree;
  double get_resolution() const { return 0; }
  Vec<T> raise_to_power(Vec<T> m, int exponent) const {
    const Vec<T> base = multiply_add(m, scale, offset);
    Vec<T> result = T(1);
    for (int k = 0; k < exponent; ++k) result = result * base;
    return result;
  }
  Vec<T> evaluate(Vec<T> m) const { return raise_to_power(m, degree); }
  Vec<T> differentiate(Vec<T> m) const {
    return raise_to_power(m, degree - 1) * (T(degree) * scale);
  }
};

// -sqrt(m)
template <class T>
struct NegativeRoot {
  double get_resolution() const { return 0; }
  Vec<T> evaluate(Vec<T> m) const { return T(0) - compute_root(m); }
  Vec<T> differentiate(Vec<T> m) const { return select_positive(m, T(-0.5) / compute_root(m)); }
};

// 1 where m = 0
template <class T>
struct IsZero {
  double get_resolution() const { return 0; }
  Vec<T> evaluate(Vec<T> m) const { return T(1) - select_positive(m, T(1)); }
  Vec<T> differentiate(Vec<T>) const { return T(0); }
};

}  // namespace profiles

// Calls `visitor` with the profile of `factor`.
template <class T, class Visitor>
auto visit_profile(const Factor& factor, const Visitor& visitor) {
  using namespace profiles;
  const T scale = T(factor.scale), exponent = T(factor.exponent);
  switch (factor.profile) {
    case ProfileKind::kExponential:
      return visitor(Exponential<T>{scale});
    case ProfileKind::kRootExponential:
      return visitor(RootExponential<T>{scale});
    case ProfileKind::kMatern32:
      return visitor(Matern<T, 3>{scale});
    case ProfileKind::kMatern52:
      return visitor(Matern<T, 5>{scale});
    case ProfileKind::kInversePower:
      if (factor.exponent == 0.5) return visitor(InversePower<T, 1>{scale, exponent});
      if (factor.exponent == 1) return visitor(InversePower<T, 2>{scale, exponent});
      return visitor(InversePower<T, 0>{scale, exponent});
    case ProfileKind::kPower:
      return visitor(Power<T>{scale, T(factor.offset), int(factor.exponent)});
    case ProfileKind::kNegativeRoot:
      return visitor(NegativeRoot<T>{});
    case ProfileKind::kIsZero:
      return visitor(IsZero<T>{});
  }
  throw std::logic_error("factor.profile is not a ProfileKind");
}

}  // namespace mmdkit
