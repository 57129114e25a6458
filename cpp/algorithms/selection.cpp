#include "algorithms/selection.hpp"

#include <bit>
#include <cstdint>

namespace mmdkit {
namespace {

// Non-negative floats are ordered as their bit patterns are, so one comparison tests both limits.
bool is_within(double value, double low, double high) {
  const auto low_bits = std::bit_cast<std::uint64_t>(low);
  return std::bit_cast<std::uint64_t>(value) - low_bits <=
         std::bit_cast<std::uint64_t>(high) - low_bits;
}

}  // namespace

RangeCounts count_range(std::span<const double> values, double low, double high) {
  Index zero_count = 0, below_count = 0, inside_count = 0;
  for (const double value : values) {
    zero_count += value == 0;
    below_count += value < low;
    inside_count += is_within(value, low, high);
  }
  return {zero_count, below_count, inside_count};
}

void copy_range(std::span<const double> values, double low, double high, double* output) {
  for (const double value : values) {  // without a branch, which would be unpredictable
    *output = value;
    output += is_within(value, low, high);
  }
}

}  // namespace mmdkit
