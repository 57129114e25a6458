#include "reductions/sums.hpp"

#include "reductions/sums_reduction.hpp"

namespace mmdkit {
namespace {

using Lanes = Eigen::Array<double, 8, 1>;

// Adds the product of `channels` to `row_sums`, and to `column_lanes` unless that is null.
template <class T, class... Channel>
MMDKIT_HOT_LOOP void add_channel_product(Index column_count, PanelSums<T>& row_sums,
                                         Lanes* column_lanes, const Channel*... channels) {
  constexpr Index kRows = kPanelRows<T>;
  add_columns<T>([=](Index k) { return (map_column(channels, k) * ...); }, column_count, row_sums);
  if (column_lanes == nullptr) return;
  for (Index k = 0; k < column_count; ++k) {
    const auto get_segment = [&](Index index) {
      return (Eigen::Map<const Eigen::Array<T, 8, 1>>(channels + k * kRows + index * 8) * ...);
    };
    const auto sum_four = [&](Index index) {
      return (get_segment(index) + get_segment(index + 1)) +
             (get_segment(index + 2) + get_segment(index + 3));
    };
    Eigen::Array<T, 8, 1> partial_sums = sum_four(0);
    if constexpr (kRows > 32) partial_sums += sum_four(4);
    for (Index lane = 0; lane < 8; ++lane) {
      column_lanes[k][lane] += static_cast<double>(partial_sums[lane]);
    }
  }
}

template <class T>
void add_product(const KernelProduct& product, const Tile<T>& tile, PanelSums<T>& row_sums,
                 Lanes* column_lanes) {
  static_assert(kMaxProductFactors == 3);
  const auto add_factors = [&](auto... factors) {
    add_channel_product<T>(tile.columns.size(), row_sums, column_lanes,
                           tile.get_channel(product[factors])...);
  };
  if (product.size() == 1) return add_factors(0);
  if (product.size() == 2) return add_factors(0, 1);
  add_factors(0, 1, 2);
}

// `sums` is indexed [row product][row in `range`].
void add_to_output(const SumsRequest& request, Index output_index, Range range,
                   const std::vector<double>& sums) {
  if (output_index == kNoOutput) return;
  for (Index product = 0; product < std::ssize(request.row_products); ++product) {
    double* output =
        request.row_sums + (product * request.output_count + output_index) * request.row_count;
    for (Index k = 0; k < range.size(); ++k) {
      output[range.begin + k] += sums[product * range.size() + k];
    }
  }
}

}  // namespace

template <class T>
SumsReduction<T>::SumsReduction(const SumsRequest& request)
    : request_(request),
      panel_sums_(request.total_products.size() + request.row_products.size(),
                  PanelSums<T>::Zero()) {}

template <class T>
void SumsReduction<T>::begin_chunk(const Chunk& chunk) {
  const Index row_product_count = std::ssize(request_.row_products);
  const Index column_count = chunk.column_output == kNoOutput ? 0 : chunk.columns.size();
  chunk_ = chunk;
  totals_.assign(panel_sums_.size(), 0.0);
  row_sums_.assign(row_product_count * chunk.rows.size(), 0.0);
  column_lanes_.assign(row_product_count * column_count, Lanes::Zero());
}

template <class T>
void SumsReduction<T>::add_tile(const Tile<T>& tile) {
  PanelSums<T>* sums = panel_sums_.data();
  for (const KernelProduct& product : request_.total_products) {
    add_product(product, tile, *sums++, nullptr);
  }
  Index offset = tile.columns.begin - chunk_.columns.begin;
  for (const KernelProduct& product : request_.row_products) {
    add_product(product, tile, *sums++, column_lanes_.empty() ? nullptr : &column_lanes_[offset]);
    offset += chunk_.columns.size();
  }
}

template <class T>
void SumsReduction<T>::end_panel(Range rows) {
  for (Index index = 0; index < std::ssize(panel_sums_); ++index) {
    PanelSums<T>& sums = panel_sums_[index];
    totals_[index] += sums.sum();
    if (const Index row_product = index - std::ssize(request_.total_products); row_product >= 0) {
      std::copy_n(sums.data(), rows.size(),
                  &row_sums_[row_product * chunk_.rows.size() + rows.begin - chunk_.rows.begin]);
    }
    sums.setZero();
  }
}

template <class T>
Merge SumsReduction<T>::end_chunk() {
  std::vector<double> column_sums;
  column_sums.reserve(column_lanes_.size());
  for (const Lanes& lanes : column_lanes_) column_sums.push_back(lanes.sum());
  return [&request = request_, chunk = chunk_, totals = std::move(totals_),
          row_sums = std::move(row_sums_), column_sums = std::move(column_sums)] {
    const double* total = totals.data();
    for (Index product = 0; product < std::ssize(request.total_products); ++product) {
      request.totals[product * request.block_count + chunk.block_index] += *total++;
    }
    for (Index product = 0; product < std::ssize(request.row_products); ++product) {
      request.row_sum_totals[product * request.block_count + chunk.block_index] += *total++;
    }
    add_to_output(request, chunk.row_output, chunk.rows, row_sums);
    add_to_output(request, chunk.column_output, chunk.columns, column_sums);
  };
}

template class SumsReduction<float>;
template class SumsReduction<double>;

void compute_sums(const TileLoop& loop, const SumsRequest& request) {
  dispatch_precision(loop, [&]<class T>() { reduce_tiles<T>(loop, SumsReduction<T>(request)); });
}

}  // namespace mmdkit
