// With q the inverse of p, the sum equals that of A(q(u), j) B(p(j), u) over u and j. The matrices
// are stored in strips as wide as a vector, so each square of that sum multiplies whole rows of a
// strip of A by whole rows of a strip of B, transposed, and needs no gather instruction. A few
// strips of B stay in L2 for all strips of A and all permutations.
#include "algorithms/permuted_products.hpp"

#include <stdexcept>
#include <string>

#include "reductions/store.hpp"

namespace mmdkit {
namespace {

using V = Vec<float>;
using ShortIndex = std::uint16_t;
constexpr int kStripWidth = V::kLanes;

// The offset of the strip from `first_column`. One padding row per strip keeps the strips out of
// each other's cache sets.
Index get_strip_offset(Index first_column, Index padded_row_count) {
  return first_column * (padded_row_count + 1);
}

// Permutations as [block][permutation][index in block], so that they are read sequentially.
struct BlockedPermutations {
  BlockedPermutations(Index indices_per_block, Index permutation_count, Index size)
      : block_size(indices_per_block),
        count(permutation_count),
        values(count * round_up(size, block_size)) {}

  ShortIndex* get_block(Index start, Index permutation) {
    return &values[start * count + permutation * block_size];
  }

  void set_permutation(Index permutation, const std::vector<ShortIndex>& indices) {
    for (Index start = 0; start < std::ssize(indices); start += block_size) {
      std::copy_n(&indices[start], std::min(block_size, std::ssize(indices) - start),
                  get_block(start, permutation));
    }
  }

  Index block_size, count;
  Buffer<ShortIndex> values;
};

// Extends `permutation` by the identity to the size of `forward`, and inverts it. Returns false if
// it is not a permutation of 0 ... size - 1.
bool invert_permutation(const std::int64_t* permutation, Index size,
                        std::vector<ShortIndex>& forward, std::vector<ShortIndex>& inverse) {
  for (Index k = 0; k < std::ssize(forward); ++k) {
    if (k < size && (permutation[k] < 0 || permutation[k] >= size)) return false;
    forward[k] = ShortIndex(k < size ? permutation[k] : k);
    inverse[forward[k]] = ShortIndex(k);
  }
  for (Index k = 0; k < size; ++k) {
    if (forward[inverse[k]] != k) return false;
  }
  return true;
}

// Multiplies the strip of `a` from column j by the strips of `b` in `b_columns`. Each permutation
// also prefetches a portion of the next strip of `a`.
MMDKIT_HOT_LOOP void add_strip_products(const float* a, const float* b, Index padded_row_count,
                                        Index j, Range b_columns, BlockedPermutations& forward,
                                        BlockedPermutations& inverse, double* sums) {
  constexpr Index kValuesPerLine = kCacheLineBytes / sizeof(float);
  const Index strip_size = padded_row_count * kStripWidth;
  const float *a_strip = a + get_strip_offset(j, padded_row_count),
              *prefetch = a_strip + strip_size;
  const float* const prefetch_end =
      j + kStripWidth < padded_row_count ? prefetch + strip_size : prefetch;
  const Index prefetch_count = ceil_div(prefetch_end - prefetch, kValuesPerLine * forward.count);
  for (Index permutation = 0; permutation < forward.count; ++permutation) {
    for (Index k = 0; k < prefetch_count && prefetch < prefetch_end;
         ++k, prefetch += kValuesPerLine) {
      packet::prefetch(prefetch);
    }
    const ShortIndex* b_rows = forward.get_block(j, permutation);
    const ShortIndex* a_rows = inverse.get_block(b_columns.begin, permutation);
    V totals[2] = {0.0f, 0.0f};
    for (Index u = b_columns.begin; u < b_columns.end; u += kStripWidth, a_rows += kStripWidth) {
      const float* b_strip = b + get_strip_offset(u, padded_row_count);
      const auto square =
          load_transposed<float>([&](int k) { return b_strip + b_rows[k] * kStripWidth; });
      unroll<kStripWidth>([&](int k) {
        const V row = V::load(a_strip + a_rows[k] * kStripWidth);
        totals[k % 2] = multiply_add(row, V(square.packet[k]), totals[k % 2]);
      });
    }
    sums[permutation] += sum_lanes(totals[0] + totals[1]);
  }
}

}  // namespace

StoredGramPair::StoredGramPair(const TileLoop& loop, const std::array<double, 2>& scale_factors)
    : row_count_(loop.grid.get_blocks()[0].rows.size()),
      padded_row_count_(round_up(row_count_, kStripWidth)) {
  for (Buffer<float>& matrix : matrices_) {
    matrix.resize(get_strip_offset(padded_row_count_, padded_row_count_));
  }
  dispatch_precision(loop, [&]<class T>() {
    // By symmetry, a tile's column is stored as a row.
    store_tiles<T>(loop, [&](Index channel, Index row, Range columns, const T* values) {
      for (Index column = columns.begin; column < columns.end; ++column) {
        const Index lane = column % kStripWidth;
        const Index offset =
            get_strip_offset(column - lane, padded_row_count_) + row * kStripWidth + lane;
        matrices_[channel][offset] = float(*values++ * scale_factors[channel]);
      }
    });
  });
}

void StoredGramPair::compute_permuted_products(MatrixView<const std::int64_t> permutations,
                                               const ParallelOptions& parallel,
                                               double* output) const {
  constexpr Index kCachedValueCount = 96 * 1024, kPermutationsPerTask = 64;
  const Index count = permutations.row_count, size = padded_row_count_;
  if (count == 0) return;
  const Index columns_per_task = std::clamp<Index>(kCachedValueCount / size / 16 * 16, 32, 64);

  BlockedPermutations forward(kStripWidth, count, size), inverse(columns_per_task, count, size);
  parallel_for_slices(count, kPermutationsPerTask, parallel, [&](Range slice) {
    std::vector<ShortIndex> forward_indices(size), inverse_indices(size);
    for (Index k = slice.begin; k < slice.end; ++k) {
      if (!invert_permutation(permutations[k], row_count_, forward_indices, inverse_indices)) {
        throw std::invalid_argument("permutations[" + std::to_string(k) +
                                    "] must be a permutation of range(" +
                                    std::to_string(row_count_) + ")");
      }
      forward.set_permutation(k, forward_indices);
      inverse.set_permutation(k, inverse_indices);
    }
  });

  parallel_for(ceil_div(size, columns_per_task), parallel, [&]() -> Worker {
    return [&](Index task) -> Merge {
      const Range b_columns = Range{0, size}.get_slice(task, columns_per_task);
      std::vector<double> sums(count);
      for (Index j = 0; j < size; j += kStripWidth) {
        add_strip_products(matrices_[0].data(), matrices_[1].data(), size, j, b_columns, forward,
                           inverse, sums.data());
      }
      return [output, sums = std::move(sums)] {
        for (Index k = 0; k < std::ssize(sums); ++k) output[k] += sums[k];
      };
    };
  });
}

}  // namespace mmdkit
