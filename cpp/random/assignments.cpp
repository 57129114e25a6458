#include "random/assignments.hpp"

#include <bit>
#include <stdexcept>
#include <string>

#include "random/generator.hpp"
#include "simd/buffer.hpp"
#include "simd/vector.hpp"

namespace mmdkit {
namespace {

// Draws independent bits with about the right probability, then flips random bits until the count
// is exact. Every step is symmetric in the units, so the result is uniform over the subsets.
void generate_assignment(RandomGenerator generator, Index unit_count, Index first_group_size,
                         std::uint64_t* output) {
  constexpr int kDigitCount = 8;  // binary digits of the probability
  const Index word_count = ceil_div(unit_count, 64);
  const Index probability = (first_group_size << kDigitCount) / unit_count;
  const int lowest_digit = std::countr_zero(static_cast<std::uint8_t>(probability));

  Index count = 0;
  for (Index word = 0; word < word_count; ++word) {
    std::uint64_t bits = 0;
    for (int digit = lowest_digit; digit < kDigitCount; ++digit) {
      bits = (probability >> digit) & 1 ? bits | generator.generate_word()
                                        : bits & generator.generate_word();
    }
    output[word] = bits & (~std::uint64_t{0} >> std::max<Index>(0, (word + 1) * 64 - unit_count));
    count += std::popcount(output[word]);
  }
  const std::uint64_t excess_bit = count > first_group_size;
  for (Index flip_count = std::abs(count - first_group_size); flip_count > 0;) {
    const Index unit = generator.generate_index(unit_count);
    const std::uint64_t flip = ((output[unit >> 6] >> (unit & 63)) & 1) == excess_bit;
    output[unit >> 6] ^= flip << (unit & 63);
    flip_count -= static_cast<Index>(flip);
  }
}

// The Fisher-Yates shuffle.
void generate_permutation(RandomGenerator generator, Index size, std::int64_t* output) {
  for (Index k = 0; k < size; ++k) {
    output[k] = k;
    std::swap(output[k], output[generator.generate_index(k + 1)]);
  }
}

// Returns false unless exactly `count` bits are set.
bool list_set_bits(const std::uint64_t* words, Index word_count, Index count,
                   std::int64_t* output) {
  for (Index word = 0; word < word_count; ++word) {
    for (std::uint64_t bits = words[word]; bits != 0; bits &= bits - 1) {
      if (count-- == 0) return false;
      *output++ = word * 64 + std::countr_zero(bits);
    }
  }
  return count == 0;
}

// sum_members tabulates, for a few columns, the 16 subset sums of every four units.
constexpr int kColumnsPerTask = 8, kLanesBytesLog2 = 6;
using Lanes = Eigen::Array<double, kColumnsPerTask, 1>;
static_assert(sizeof(Lanes) == 1 << kLanesBytesLog2);

MMDKIT_HOT_LOOP void add_word_sums(const Lanes* tables, GroupAssignments assignments, Index word,
                                   Lanes* sums) {
  for (Index assignment = 0; assignment < assignments.count; ++assignment) {
    const std::uint64_t bits = assignments[assignment][word];
    // One rotation and one mask give a byte offset, as in quadratic_forms.cpp.
    const auto get_entry = [&](int k) -> const Lanes& {
      const std::uint64_t offset =
          std::rotr(bits, (4 * k - kLanesBytesLog2) & 63) & (15 << kLanesBytesLog2);
      return *reinterpret_cast<const Lanes*>(reinterpret_cast<const char*>(tables + 16 * k) +
                                             offset);
    };
    Lanes total = sums[assignment];
    unroll<4>([&](int k) {
      total +=
          (get_entry(4 * k) + get_entry(4 * k + 1)) + (get_entry(4 * k + 2) + get_entry(4 * k + 3));
    });
    sums[assignment] = total;
  }
}

}  // namespace

void generate_assignments(std::uint64_t seed, Index start, Index unit_count, Index first_group_size,
                          const ParallelOptions& parallel, MatrixView<std::uint64_t> output) {
  parallel_for_rows(output.row_count, output.column_count, parallel, [&](Index k) {
    generate_assignment(RandomGenerator(seed, std::uint64_t(start) + k), unit_count,
                        first_group_size, output[k]);
  });
}

void generate_permutations(std::uint64_t seed, Index start, const ParallelOptions& parallel,
                           MatrixView<std::int64_t> output) {
  parallel_for_rows(output.row_count, output.column_count, parallel, [&](Index k) {
    generate_permutation(RandomGenerator(seed, std::uint64_t(start) + k), output.column_count,
                         output[k]);
  });
}

void list_members(const GroupAssignments& assignments, const ParallelOptions& parallel,
                  MatrixView<std::int64_t> output) {
  parallel_for_rows(output.row_count, output.column_count, parallel, [&](Index k) {
    if (list_set_bits(assignments[k], assignments.word_count, output.column_count, output[k]))
      return;
    throw std::invalid_argument(
        "assignments[" + std::to_string(k) +
        "] must have first_group_size=" + std::to_string(output.column_count) + " bits set");
  });
}

void sum_members(const GroupAssignments& assignments, MatrixView<const double> values,
                 const ParallelOptions& parallel, MatrixView<double> output) {
  constexpr Index kWordsPerTask = 64;
  const Index column_slice_count = ceil_div(values.column_count, kColumnsPerTask);
  const Index task_count = column_slice_count * ceil_div(assignments.word_count, kWordsPerTask);

  parallel_for(task_count, parallel, [&]() -> Worker {
    return [&](Index task) -> Merge {
      const Range columns =
          Range{0, values.column_count}.get_slice(task % column_slice_count, kColumnsPerTask);
      const Range words =
          Range{0, assignments.word_count}.get_slice(task / column_slice_count, kWordsPerTask);
      Buffer<Lanes> sums(assignments.count, Lanes::Zero()), tables(16 * 16, Lanes::Zero());
      for (Index word = words.begin; word < words.end; ++word) {
        for (Index bit = 0; bit < std::min<Index>(64, values.row_count - word * 64); ++bit) {
          Lanes value = Lanes::Zero(), *table = &tables[bit / 4 * 16];
          std::copy_n(values[word * 64 + bit] + columns.begin, columns.size(), value.data());
          const Index subset_count = Index{1} << (bit % 4);
          for (Index subset = 0; subset < subset_count; ++subset) {
            table[subset_count + subset] = table[subset] + value;
          }
        }
        add_word_sums(tables.data(), assignments, word, sums.data());
      }
      return [output, columns, sums = std::move(sums)] {
        for (Index assignment = 0; assignment < std::ssize(sums); ++assignment) {
          for (Index k = 0; k < columns.size(); ++k)
            output[assignment][columns.begin + k] += sums[assignment][k];
        }
      };
    };
  });
}

}  // namespace mmdkit
