#include "tiling/sources.hpp"

#include "tiling/integer_tiles.hpp"
#include "tiling/metric_tiles.hpp"

namespace mmdkit {

// Produces the channels of one source for one thread.
template <class T>
class TileProducer {
 public:
  virtual ~TileProducer() = default;
  virtual void begin_chunk(const Chunk& chunk) = 0;
  virtual void begin_panel(Range rows) = 0;
  // Writes each channel, kTileSize values apart. Padding may hold any finite value.
  virtual void fill_tile(Range columns, T* output) = 0;
};

namespace {

template <class T>
class KernelProducer final : public TileProducer<T> {
 public:
  explicit KernelProducer(const GramSource& source)
      : evaluator_(source.kernels, source.has_derivatives) {
    metrics_.reserve(evaluator_.get_metrics().size());
    for (const auto& [metric, resolution] : evaluator_.get_metrics()) {
      metrics_.emplace_back(source.rows, metric, resolution);
    }
    if (!evaluator_.has_single_factor()) scratch_.resize((metrics_.size() + 2) * kTileSize<T>);
    if (std::is_same_v<T, float> && metrics_.size() == 1 && !source.has_derivatives) {
      integer_tiles_ = create_integer_tiles(source.rows, evaluator_.get_metrics()[0].metric,
                                            source.max_metric_error);
    }
  }

  void begin_chunk(const Chunk& chunk) override {
    chunk_columns_ = chunk.columns;
    uses_integers_ = integer_tiles_ && integer_tiles_->begin_chunk(chunk);
    if (!uses_integers_) begin_float_chunk();
  }

  void begin_panel(Range rows) override {
    panel_rows_ = rows;
    if (uses_integers_) {
      if (integer_tiles_->begin_panel(rows)) return;
      begin_float_chunk();
    }
    for (MetricTiles<T>& metric : metrics_) metric.begin_panel(rows);
  }

  void fill_tile(Range columns, T* output) override {
    // A single factor is evaluated in place, which leaves room in L1 for a second source.
    const auto get_scratch_tile = [&](Index index) {
      return scratch_.empty() ? output : &scratch_[index * kTileSize<T>];
    };
    const Index metric_count = std::ssize(metrics_);
    KernelEvaluator::MetricArrays<T> metric_tiles{};
    for (Index k = 0; k < metric_count; ++k) {
      fill_metric_tile(metrics_[k], columns, get_scratch_tile(k));
      metric_tiles[k] = get_scratch_tile(k);
    }
    evaluator_.evaluate_channels(metric_tiles, columns.size() * kPanelRows<T>, output, kTileSize<T>,
                                 get_scratch_tile(metric_count),
                                 get_scratch_tile(metric_count + 1));
  }

 private:
  // The rest of the chunk is computed in floating point.
  void begin_float_chunk() {
    uses_integers_ = false;
    for (MetricTiles<T>& metric : metrics_) metric.begin_chunk(chunk_columns_);
  }

  void fill_metric_tile(MetricTiles<T>& metric, Range columns, T* tile) {
    if constexpr (std::is_same_v<T, float>) {
      if (uses_integers_) {
        if (integer_tiles_->fill_tile(columns, tile)) return;
        begin_float_chunk();
        begin_panel(panel_rows_);
      }
    }
    metric.fill_tile(columns, tile);
  }

  KernelEvaluator evaluator_;
  std::vector<MetricTiles<T>> metrics_;
  Buffer<T> scratch_;

  std::unique_ptr<IntegerTiles> integer_tiles_;  // an alternative to the only element of metrics_
  bool uses_integers_ = false;
  Range chunk_columns_, panel_rows_;
};

template <class T>
class StoredProducer final : public TileProducer<T> {
 public:
  explicit StoredProducer(const GramSource& source) : source_(source) {}

  void begin_chunk(const Chunk& chunk) override {
    chunk_ = chunk;
    stored_ = source_.read_chunk(chunk);
  }

  void begin_panel(Range rows) override { rows_ = rows; }

  void fill_tile(Range columns, T* output) override {
    for (Index channel = 0; channel < source_.channel_count; ++channel, output += kTileSize<T>) {
      for (Index k = 0; k < columns.size(); ++k) {
        const double* input = stored_.values + channel * stored_.channel_stride +
                              (columns.begin + k - chunk_.columns.begin) * stored_.column_stride +
                              (rows_.begin - chunk_.rows.begin);
        std::transform(input, input + rows_.size(), output + k * kPanelRows<T>,
                       [](double value) { return T(value); });
      }
    }
  }

 private:
  const GramSource& source_;
  Chunk chunk_;
  StoredChunk stored_;
  Range rows_;
};

template <class T>
void subtract_offsets(const double* offsets, Range rows, Range columns, T* channel) {
  TileColumn<T> row_offsets = TileColumn<T>::Zero();
  for (Index row = 0; row < rows.size(); ++row) row_offsets[row] = T(offsets[rows.begin + row]);
  for (Index column = columns.begin; column < columns.end; ++column, channel += kPanelRows<T>) {
    Eigen::Map<TileColumn<T>>(channel) -= row_offsets + T(offsets[column]);
  }
}

template <class T>
void zero_excluded_pairs(BlockShape shape, Range rows, Range columns, T* channel) {
  if (rows.size() == kPanelRows<T> && !rows.overlaps(columns)) return;
  for (Index column = columns.begin; column < columns.end; ++column, channel += kPanelRows<T>) {
    const Index diagonal_row = column - rows.begin;
    const Index row_count =
        shape == BlockShape::kUpper ? std::min(diagonal_row, rows.size()) : rows.size();
    std::fill(channel + row_count, channel + kPanelRows<T>, T(0));
    if (shape == BlockShape::kOffDiagonal && diagonal_row >= 0 && diagonal_row < row_count) {
      channel[diagonal_row] = 0;
    }
  }
}

}  // namespace

template <class T>
TileGenerator<T>::TileGenerator(const TileLoop& loop)
    : sources_(loop.sources), values_(loop.count_channels() * kTileSize<T>) {
  for (const GramSource& source : sources_) {
    if (source.read_chunk) {
      producers_.push_back(std::make_unique<StoredProducer<T>>(source));
    } else {
      producers_.push_back(std::make_unique<KernelProducer<T>>(source));
    }
  }
}

template <class T>
TileGenerator<T>::~TileGenerator() = default;

template <class T>
void TileGenerator<T>::begin_chunk(const Chunk& chunk) {
  for (const auto& producer : producers_) producer->begin_chunk(chunk);
}

template <class T>
void TileGenerator<T>::begin_panel(Range rows) {
  for (const auto& producer : producers_) producer->begin_panel(rows);
}

template <class T>
Tile<T> TileGenerator<T>::generate_tile(BlockShape shape, Range rows, Range columns) {
  T* channel = values_.data();
  for (Index index = 0; index < std::ssize(sources_); ++index) {
    const GramSource& source = sources_[index];
    producers_[index]->fill_tile(columns, channel);
    for (Index k = 0; k < source.channel_count; ++k, channel += kTileSize<T>) {
      if (source.centering_offsets) {
        subtract_offsets(source.centering_offsets + k * source.row_count, rows, columns, channel);
      }
      zero_excluded_pairs(shape, rows, columns, channel);
    }
  }
  return {rows, columns, values_.data()};
}

template class TileGenerator<float>;
template class TileGenerator<double>;

}  // namespace mmdkit
