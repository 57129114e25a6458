// The linear passes of a quantile search.
#pragma once

#include <span>

#include "runtime/index.hpp"

namespace mmdkit {

struct RangeCounts {
  Index zero_count = 0;
  Index below_count = 0;
  Index inside_count = 0;
};

// For both functions, the values and the limits must not be negative, and the limits are inclusive.
RangeCounts count_range(std::span<const double> values, double low, double high);

// Copies the values within the limits. Unless all are, `output` needs room for one more.
void copy_range(std::span<const double> values, double low, double high, double* output);

}  // namespace mmdkit
