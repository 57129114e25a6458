#include "reductions/bin_sums.hpp"

#include "reductions/sums_reduction.hpp"

namespace mmdkit {
namespace {

template <class T>
class BinSumsReduction {
 public:
  explicit BinSumsReduction(const BinSumsRequest& request)
      : request_(request), row_sums_(request.channel_count, PanelSums<T>::Zero()) {}

  void begin_chunk(const Chunk& chunk) {
    row_bins_ = request_.row_bins.find_bins(chunk.rows);
    column_bins_ = request_.column_bins.find_bins(chunk.columns);
    table_.assign(request_.channel_count * column_bins_.size() * row_bins_.size(), 0.0);
  }

  MMDKIT_HOT_LOOP void add_tile(const Tile<T>& tile) {
    if (column_bin_ < 0) begin_panel(tile);
    const std::int64_t* edges = request_.column_bins.edges;
    for (Index column = tile.columns.begin; column < tile.columns.end;) {
      if (column >= edges[column_bin_ + 1]) flush_column_bin();
      while (column >= edges[column_bin_ + 1]) ++column_bin_;
      const Index stop = std::min<Index>(edges[column_bin_ + 1], tile.columns.end);
      for (Index channel = 0; channel < request_.channel_count; ++channel) {
        const T* values = tile.get_channel(channel) + (column - tile.columns.begin) * kPanelRows<T>;
        if (request_.weights) {
          add_weighted_columns(values, {column, stop}, row_sums_[channel]);
        } else {
          add_columns(values, stop - column, row_sums_[channel]);
        }
      }
      column = stop;
    }
  }

  void end_panel(Range) {
    flush_column_bin();
    column_bin_ = -1;
  }

  Merge end_chunk() {
    return [&request = request_, row_bins = row_bins_, column_bins = column_bins_,
            table = std::move(table_)] {
      const double* sums = table.data();
      for (Index channel = 0; channel < request.channel_count; ++channel) {
        for (Index bin = column_bins.begin; bin < column_bins.end; ++bin) {
          double* output =
              request.output + (channel * request.column_bins.count + bin) * request.row_bins.count;
          for (Index row = row_bins.begin; row < row_bins.end; ++row) output[row] += *sums++;
        }
      }
    };
  }

 private:
  MMDKIT_HOT_LOOP void add_weighted_columns(const T* values, Range columns,
                                            PanelSums<T>& sums) const {
    const double* weights = request_.weights + columns.begin;
    add_columns<T>([=](Index k) { return map_column(values, k) * static_cast<T>(weights[k]); },
                   columns.size(), sums);
  }

  void begin_panel(const Tile<T>& tile) {
    panel_rows_ = tile.rows;
    column_bin_ = request_.column_bins.find_bin(tile.columns.begin);
    panel_bins_ = request_.row_bins.find_bins(tile.rows);
    panel_bin_ends_.clear();
    for (Index bin = panel_bins_.begin; bin < panel_bins_.end; ++bin) {
      panel_bin_ends_.push_back(std::min<Index>(request_.row_bins.edges[bin + 1], tile.rows.end) -
                                tile.rows.begin);
    }
  }

  void flush_column_bin() {
    for (Index channel = 0; channel < request_.channel_count; ++channel) {
      const Index table_row = channel * column_bins_.size() + column_bin_ - column_bins_.begin;
      double* output = &table_[table_row * row_bins_.size() + panel_bins_.begin - row_bins_.begin];
      if (request_.weights) {
        const double* weights = request_.weights + panel_rows_.begin;
        for (Index k = 0; k < panel_rows_.size(); ++k) row_sums_[channel][k] *= weights[k];
      }
      Index row = 0;
      for (const Index end : panel_bin_ends_) {
        double total = 0;
        for (; row < end; ++row) total += row_sums_[channel][row];
        *output++ += total;
      }
      row_sums_[channel].setZero();
    }
  }

  const BinSumsRequest& request_;
  Range row_bins_, column_bins_, panel_rows_, panel_bins_;
  Index column_bin_ = -1;              // the current column bin; -1 between panels
  Buffer<PanelSums<T>> row_sums_;      // per channel, over the columns of that bin so far
  std::vector<Index> panel_bin_ends_;  // relative to the panel's first row
  std::vector<double> table_;          // [channel][column bin][row bin] for the chunk
};

}  // namespace

void compute_bin_sums(const TileLoop& loop, const SumsRequest& sums,
                      const BinSumsRequest& request) {
  dispatch_precision(loop, [&]<class T>() {
    reduce_tiles<T>(loop, SumsReduction<T>(sums), BinSumsReduction<T>(request));
  });
}

}  // namespace mmdkit
