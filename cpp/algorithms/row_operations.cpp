#include "algorithms/row_operations.hpp"

#include "simd/buffer.hpp"
#include "simd/vector.hpp"

namespace mmdkit {

void project_rows(const RowSet& rows, const double* direction, double* output) {
  using V = Vec<double>;
  constexpr Index kBatchValues = 2048;
  const Index stride = round_up(rows.column_count, V::kLanes),
              batch_size = ceil_div(kBatchValues, stride);
  Buffer<double> values(batch_size * stride), weights(stride);
  std::copy_n(direction, rows.column_count, weights.data());
  for (Index first = 0; first < rows.row_count; first += batch_size) {
    const Range batch{first, std::min(first + batch_size, rows.row_count)};
    rows.load(batch, values.data(), stride);
    for (Index row = 0; row < batch.size(); ++row) {
      V total = 0.0;
      for (Index k = 0; k < stride; k += V::kLanes) {
        total = multiply_add(V::load(&values[row * stride + k]), V::load(&weights[k]), total);
      }
      *output++ = sum_lanes(total);
    }
  }
}

void compute_column_sums(RowSet rows, const Bins& bins, const ParallelOptions& parallel,
                         MatrixView<double> output) {
  using Values = Eigen::ArrayXd;
  constexpr Index kBatchValues = 512, kBatchesPerTask = 256;
  // A batch of narrow rows is processed as one long row, which fills the vectors.
  const Index column_count = rows.column_count, batch_size = ceil_div(kBatchValues, column_count);
  const Index rows_per_task = batch_size * kBatchesPerTask, value_count = batch_size * column_count;
  Values origin = Values::Zero(value_count);
  if (const double* row_origin = std::exchange(rows.origin, nullptr)) {
    for (Index k = 0; k < batch_size; ++k)
      std::copy_n(row_origin, column_count, &origin[k * column_count]);
  }

  parallel_for(ceil_div(rows.row_count, rows_per_task), parallel, [&]() -> Worker {
    return [&, values = Values(value_count), sums = Values(value_count)](Index task) mutable {
      const Range slice = Range{0, rows.row_count}.get_slice(task, rows_per_task);
      const Index first_bin = bins.find_bin(slice.begin);
      std::vector<double> table;
      for (Index bin = first_bin, row = slice.begin; row < slice.end; ++bin) {
        const Index stop = std::min<Index>(bins.edges[bin + 1], slice.end);
        const Index partial_sum_count = std::min(batch_size, stop - row);
        double squares = 0;
        sums.head(partial_sum_count * column_count).setZero();
        for (Index count = 0; row < stop; row += count) {
          count = std::min(batch_size, stop - row);
          rows.load({row, row + count}, values.data(), column_count);
          const auto centered =
              values.head(count * column_count) - origin.head(count * column_count);
          sums.head(count * column_count) += centered;
          squares += centered.square().sum();
        }
        table.resize(table.size() + column_count + 1);
        double* const totals = &table.back() - column_count;
        for (Index k = 0; k < partial_sum_count; ++k) {
          for (Index column = 0; column < column_count; ++column) {
            totals[column] += sums[k * column_count + column];
          }
        }
        table.back() = squares;
      }
      return Merge([destination = output[first_bin], table = std::move(table)] {
        for (Index k = 0; k < std::ssize(table); ++k) destination[k] += table[k];
      });
    };
  });
}

}  // namespace mmdkit
