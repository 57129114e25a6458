// A metric is a sum of one term per coordinate. kDerivativeFactor times `differentiate` is that
// term's derivative with respect to its first argument.
#pragma once

#include "kernels/specification.hpp"
#include "simd/vector.hpp"

namespace mmdkit {

struct SquaredEuclidean {
  static constexpr double kDerivativeFactor = 2;
  template <class V>
  static V add_term(V total, V a, V b) {
    return multiply_add(a - b, a - b, total);
  }
  template <class V>
  static V differentiate(V a, V b) {
    return a - b;
  }
};

struct Cityblock {
  static constexpr double kDerivativeFactor = 1;
  template <class V>
  static V add_term(V total, V a, V b) {
    return total + abs(a - b);
  }
  template <class T>
  static Vec<T> differentiate(Vec<T> a, Vec<T> b) {
    return select_positive(a - b, T(1)) - select_positive(b - a, T(1));
  }
};

struct Dot {
  static constexpr double kDerivativeFactor = 1;
  template <class V>
  static V add_term(V total, V a, V b) {
    return multiply_add(a, b, total);
  }
  template <class V>
  static V differentiate(V, V b) {
    return b;
  }
};

// On columns of category codes, which are integers, distances count mismatches and the dot product
// counts matches.
struct MismatchCount {
  template <class T>
  static Vec<T> add_term(Vec<T> total, Vec<T> a, Vec<T> b) {
    return total + min(abs(a - b), T(1));
  }
};

struct MatchCount {
  template <class T>
  static Vec<T> add_term(Vec<T> total, Vec<T> a, Vec<T> b) {
    return total + (T(1) - min(abs(a - b), T(1)));
  }
};

// Calls visitor(M{}) with the type M that implements `metric` on numeric columns.
template <class Visitor>
void visit_metric(Metric metric, const Visitor& visitor) {
  switch (metric) {
    case Metric::kSquaredEuclidean:
      return visitor(SquaredEuclidean{});
    case Metric::kCityblock:
      return visitor(Cityblock{});
    case Metric::kDot:
      return visitor(Dot{});
  }
}

// The same for categorical columns.
template <class Visitor>
void visit_categorical_metric(Metric metric, const Visitor& visitor) {
  metric == Metric::kDot ? visitor(MatchCount{}) : visitor(MismatchCount{});
}

}  // namespace mmdkit
