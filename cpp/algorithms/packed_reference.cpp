#include "algorithms/packed_reference.hpp"

#include <numeric>

#include "kernels/metrics.hpp"
#include "tiling/packing.hpp"
#include "tiling/tile.hpp"

namespace mmdkit {
namespace {

// The first `row_count` rows as [panel][coordinate][row]. The last panel is padded.
template <class T>
Buffer<T> pack_panels(const RowSet& rows, Index row_count) {
  const Index panel_count = ceil_div(row_count, kPanelRows<T>),
              panel_size = rows.column_count * kPanelRows<T>;
  Buffer<T> panels(panel_count * panel_size), panel;
  PackedRows<T> packed(rows);
  for (Index index = 0; index < panel_count; ++index) {
    packed.load(Range{0, row_count}.get_slice(index, kPanelRows<T>));
    packed.template transpose_into<kPanelRows<T>>(panel);
    std::copy_n(panel.data(), panel_size, &panels[index * panel_size]);
  }
  return panels;
}

template <class T>
struct PanelView {
  const T* values;
  Index row_count, column_count;
};

// Adds the terms of the metric M in `coordinates` to `output`, which has one value per packed row.
template <class M, class T>
MMDKIT_HOT_LOOP void add_metric_terms(const PanelView<T>& panels, Range coordinates, const T* row,
                                      T* output) {
  using V = Vec<T>;
  constexpr Index kRows = kPanelRows<T>;
  constexpr int kRowVectors = 4, kLanes = V::kLanes;
  for (Index first = 0; first < panels.row_count; first += kRowVectors * kLanes) {
    const T* strip = panels.values + first / kRows * kRows * panels.column_count + first % kRows;
    V totals[kRowVectors];
    unroll<kRowVectors>([&](int r) { totals[r] = T(0); });
    for (Index k = coordinates.begin; k < coordinates.end; ++k) {
      const V value = row[k];
      unroll<kRowVectors>([&](int r) {
        totals[r] = M::add_term(totals[r], V::load(strip + k * kRows + r * kLanes), value);
      });
    }
    unroll<kRowVectors>([&](int r) {
      (V::load(output + first + r * kLanes) + totals[r]).store(output + first + r * kLanes);
    });
  }
}

template <class T>
void compute_metric(const PanelView<T>& panels, Index categorical_column_count, Metric metric,
                    const T* row, T* output) {
  constexpr Index kSliceSize = 128;  // short sums have less rounding error
  const Range numeric{0, panels.column_count - categorical_column_count};
  std::fill_n(output, round_up(panels.row_count, kPanelRows<T>), T(0));
  visit_metric(metric, [&]<class M>(M) {
    for (Index slice = 0; slice * kSliceSize < numeric.size(); ++slice) {
      add_metric_terms<M>(panels, numeric.get_slice(slice, kSliceSize), row, output);
    }
  });
  if (categorical_column_count == 0) return;
  visit_categorical_metric(metric, [&]<class M>(M) {
    add_metric_terms<M>(panels, {numeric.end, panels.column_count}, row, output);
  });
}

}  // namespace

PackedReference::PackedReference(const RowSet& rows, const Kernel& kernel, bool use_float32)
    : evaluator_({&kernel, 1}, false),
      row_count_(rows.row_count),
      column_count_(rows.column_count),
      categorical_column_count_(rows.categorical_column_count) {
  if (rows.origin) origin_.assign(rows.origin, rows.origin + column_count_);
  if (use_float32) {
    panels_ = pack_panels<float>(rows, row_count_);
  } else {
    panels_ = pack_panels<double>(rows, row_count_);
  }
}

// Returns the sum of k(row, other) over the rows in `panels`, and adds each term to `row_sums`
// unless that is null. The kernel's terms are summed separately, in float64.
template <class T>
double PackedReference::sum_kernel(const Buffer<T>& panels, Index row_count, const T* row,
                                   double* row_sums) const {
  constexpr Index kBatchRows = kTileSize<T>;
  alignas(kCacheLineBytes) T metric_values[kMetricCount][kBatchRows], values[kBatchRows],
      scratch[kBatchRows];
  PanelSums<T> sums = PanelSums<T>::Zero();
  for (Index first = 0; first < row_count; first += kBatchRows) {
    const PanelView<T> batch{&panels[first * column_count_],
                             std::min(kBatchRows, row_count - first), column_count_};
    const Index size = round_up(batch.row_count, kPanelRows<T>);
    KernelEvaluator::MetricArrays<T> metrics{};
    for (Index k = 0; k < std::ssize(evaluator_.get_metrics()); ++k) {
      compute_metric(batch, categorical_column_count_, evaluator_.get_metrics()[k].metric, row,
                     metric_values[k]);
      metrics[k] = metric_values[k];
    }
    for (const auto& [weight, factors] : evaluator_.get_channels()[0]) {
      KernelEvaluator::evaluate_product<T>(T(weight), factors, metrics, size, values, scratch);
      std::fill(values + batch.row_count, values + size, T(0));
      add_columns(values, size / kPanelRows<T>, sums);
      for (Index k = 0; row_sums && k < batch.row_count; ++k) row_sums[first + k] += values[k];
    }
  }
  return sums.sum();
}

PackedReference::Totals PackedReference::extend_sums(const StridedArray& window, double* later_sums,
                                                     double* reference_sums) const {
  const RowSet rows{.arrays = {window},
                    .row_count = window.row_count,
                    .column_count = column_count_,
                    .origin = origin_.empty() ? nullptr : origin_.data()};
  const Index last = window.row_count - 1;
  std::visit(
      [&]<class T>(const Buffer<T>& reference_panels) {
        std::vector<T> row(column_count_);
        rows.load({last, last + 1}, row.data(), column_count_);
        sum_kernel(pack_panels<T>(rows, last), last, row.data(), later_sums);
        reference_sums[last] = sum_kernel(reference_panels, row_count_, row.data(), nullptr);
      },
      panels_);
  later_sums[last] = 0;
  return {.within_window = std::accumulate(later_sums, later_sums + last, 0.0),
          .against_reference = std::accumulate(reference_sums, reference_sums + last + 1, 0.0)};
}

}  // namespace mmdkit
