#include "algorithms/chebyshev_moments.hpp"

#include <utility>
#include <vector>

#include "algorithms/dense_algebra.hpp"
#include "simd/buffer.hpp"

namespace mmdkit {
namespace {

constexpr Index kBatchRows = 128, kRowsPerTask = 32 * kBatchRows;

// One thread's scratch memory. A batch's moments are the matrix product of the last column's
// polynomials with the products of the other columns'.
class MomentAccumulator {
 public:
  MomentAccumulator(std::span<const ChebyshevAxis> axes, Index moment_count)
      : axes_(axes),
        values_(kBatchRows * axes.size()),
        products_(kBatchRows * moment_count / axes.back().term_count),
        next_products_(products_.size()),
        moments_(moment_count) {}

  void add_batch(const RowSet& rows, const double* weights, Range batch, double* sums) {
    const Index row_count = batch.size(), last = std::ssize(axes_) - 1;
    rows.load(batch, values_.data(), last + 1);
    Index product_count = 1;
    for (Index row = 0; row < row_count; ++row) {
      products_[row] = weights ? weights[batch.begin + row] : 1.0;
    }
    for (Index column = 0; column < last; ++column) {
      const auto polynomials = evaluate_polynomials(column, row_count);
      double* output = next_products_.data();
      for (Index row = 0; row < row_count; ++row) {
        const double* terms = polynomials[row];
        for (Index index = 0; index < product_count; ++index) {
          const double product = products_[row * product_count + index];
          for (Index k = 0; k < polynomials.column_count; ++k) *output++ = product * terms[k];
        }
      }
      std::swap(products_, next_products_);
      product_count *= polynomials.column_count;
    }
    const auto polynomials = evaluate_polynomials(last, row_count);
    multiply_transposed({products_.data(), row_count, product_count}, polynomials, {},
                        {moments_.data(), product_count, polynomials.column_count});
    for (Index k = 0; k < std::ssize(moments_); ++k) sums[k] += moments_[k];
  }

 private:
  // Rows are the inner loop, so that successive steps of the recurrence do not wait for each other.
  MatrixView<const double> evaluate_polynomials(Index column, Index row_count) {
    const auto [center, half_width, term_count] = axes_[column];
    polynomials_.resize(row_count * term_count);
    const MatrixView<double> terms{polynomials_.data(), row_count, term_count};
    for (Index row = 0; row < row_count; ++row) {
      terms[row][0] = 1;
      terms[row][1] = (values_[row * std::ssize(axes_) + column] - center) / half_width;
    }
    for (Index k = 2; k < term_count; ++k) {
      for (Index row = 0; row < row_count; ++row) {
        terms[row][k] = 2 * terms[row][1] * terms[row][k - 1] - terms[row][k - 2];
      }
    }
    return {terms.data, row_count, term_count};
  }

  std::span<const ChebyshevAxis> axes_;
  Buffer<double> values_, polynomials_, products_, next_products_, moments_;
};

}  // namespace

void compute_chebyshev_moments(const RowSet& rows, const double* weights, const Bins& bins,
                               std::span<const ChebyshevAxis> axes, const ParallelOptions& parallel,
                               MatrixView<double> output) {
  const Index moment_count = output.column_count;
  parallel_for(ceil_div(rows.row_count, kRowsPerTask), parallel, [&]() -> Worker {
    return [&, accumulator = MomentAccumulator(axes, moment_count)](Index task) mutable {
      const Range slice = Range{0, rows.row_count}.get_slice(task, kRowsPerTask);
      const Range slice_bins = bins.find_bins(slice);
      std::vector<double> table(slice_bins.size() * moment_count);
      for (Index bin = slice_bins.begin, row = slice.begin; row < slice.end; ++bin) {
        for (const Index stop = std::min<Index>(bins.edges[bin + 1], slice.end); row < stop;) {
          const Range batch{row, std::min(row + kBatchRows, stop)};
          accumulator.add_batch(rows, weights, batch,
                                &table[(bin - slice_bins.begin) * moment_count]);
          row = batch.end;
        }
      }
      return Merge([destination = output[slice_bins.begin], table = std::move(table)] {
        for (Index k = 0; k < std::ssize(table); ++k) destination[k] += table[k];
      });
    };
  });
}

}  // namespace mmdkit
