// A kernel is a weighted sum of products of factors, and a factor is a profile of a metric.
#pragma once

#include <vector>

namespace mmdkit {

// metrics.hpp and profiles.hpp implement these.
enum class Metric { kSquaredEuclidean, kCityblock, kDot };
constexpr int kMetricCount = 3;

enum class ProfileKind {
  kExponential,
  kRootExponential,
  kMatern32,
  kMatern52,
  kInversePower,
  kPower,
  kNegativeRoot,
  kIsZero,
};

struct Factor {
  Metric metric;
  ProfileKind profile;
  double scale, exponent, offset;
};

struct Term {
  double weight;
  std::vector<Factor> factors;
};

struct Kernel {
  std::vector<Term> terms;
};

}  // namespace mmdkit
