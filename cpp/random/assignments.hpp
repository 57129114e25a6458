// Random group assignments and permutations. An assignment has one bit per unit, lowest bit first,
// which is set for the members of the first group.
#pragma once

#include <cstdint>

#include "runtime/parallel.hpp"

namespace mmdkit {

struct GroupAssignments {
  const std::uint64_t* bits;  // [assignment][word]
  Index count, word_count;

  const std::uint64_t* operator[](Index assignment) const { return bits + assignment * word_count; }

  // The 64 bits from `first_unit` on.
  std::uint64_t read_bits(Index assignment, Index first_unit) const {
    const std::uint64_t* word = (*this)[assignment] + first_unit / 64;
    const int shift = static_cast<int>(first_unit % 64);
    const bool spans_two_words = shift > 0 && first_unit / 64 + 1 < word_count;
    return (word[0] >> shift) | (spans_two_words ? word[1] << (64 - shift) : 0);
  }
};

// Row k of `output` is uniform over the subsets of that size, and depends on (seed, start + k)
// alone. It is fastest when the first group is the smaller.
void generate_assignments(std::uint64_t seed, Index start, Index unit_count, Index first_group_size,
                          const ParallelOptions& parallel, MatrixView<std::uint64_t> output);

// Row k of `output` is a uniform permutation, and depends on (seed, start + k) alone.
void generate_permutations(std::uint64_t seed, Index start, const ParallelOptions& parallel,
                           MatrixView<std::int64_t> output);

// Writes each assignment's members in increasing order. Throws std::invalid_argument unless each
// has output.column_count of them.
void list_members(const GroupAssignments& assignments, const ParallelOptions& parallel,
                  MatrixView<std::int64_t> output);

// Adds the members' rows of `values` to each assignment's row of `output`.
void sum_members(const GroupAssignments& assignments, MatrixView<const double> values,
                 const ParallelOptions& parallel, MatrixView<double> output);

}  // namespace mmdkit
