#include "reductions/gradient.hpp"

#include "kernels/metrics.hpp"
#include "reductions/pair_accumulator.hpp"
#include "reductions/sums_reduction.hpp"

namespace mmdkit {
namespace {

// Channel 0 is the kernel, and the next are its derivatives with respect to its metrics. Any
// further channels are factors of the pair weights. Each pair is visited once, for both of its
// rows.
template <class T>
class GradientReduction {
 public:
  GradientReduction(const TileLoop& loop, const KernelEvaluator& evaluator,
                    const GradientRequest& request)
      : request_(request),
        metrics_(evaluator.get_metrics()),
        weight_channel_count_(std::ssize(loop.sources) - 1),
        accumulator_(loop.sources[0].rows) {}

  void begin_chunk(const Chunk& chunk) {
    const Range range = request_.gradient_range;
    block_weight_ = request_.block_weights[chunk.block_index];
    accumulator_.begin_chunk(chunk, range.contains(chunk.rows), range.contains(chunk.columns));
  }

  void add_tile(const Tile<T>& tile) {
    if (!accumulator_.is_enabled()) return;
    for (Index index = 0; index < std::ssize(metrics_); ++index) {
      visit_metric(metrics_[index].metric,
                   [&]<class M>(M) { compute_weights(tile, index, T(M::kDerivativeFactor)); });
      accumulator_.add_pairs(metrics_[index].metric, tile.rows, tile.columns);
    }
  }

  void end_panel(Range) {}

  Merge end_chunk() {
    return accumulator_.end_chunk(block_weight_, request_.gradient, request_.gradient_range.begin);
  }

 private:
  using V = Vec<T>;

  void compute_weights(const Tile<T>& tile, Index metric_index, V factor) {
    T* const weights = accumulator_.get_weights();
    transform_vectors(
        tile.size(), weights, [=](V derivative) { return derivative * factor; },
        tile.get_channel(1 + metric_index));
    for (Index index = 0; index < weight_channel_count_; ++index) {
      transform_vectors(tile.size(), weights, std::multiplies<V>(), weights,
                        tile.get_channel(1 + std::ssize(metrics_) + index));
    }
  }

  const GradientRequest& request_;
  std::span<const KernelEvaluator::MetricUsage> metrics_;
  Index weight_channel_count_;
  double block_weight_ = 0;
  PairAccumulator<T> accumulator_;
};

}  // namespace

void compute_gradient(TileLoop loop, const GradientRequest& request) {
  GramSource& source = loop.sources[0];
  const KernelEvaluator evaluator(source.kernels, false);
  source.has_derivatives = true;
  source.channel_count = 1 + std::ssize(evaluator.get_metrics());
  source.centering_offsets = nullptr;
  const SumsRequest sums{.total_products = {KernelProduct{0}},
                         .block_count = std::ssize(request.block_weights),
                         .totals = request.block_totals};
  dispatch_precision(loop, [&]<class T>() {
    reduce_tiles<T>(loop, SumsReduction<T>(sums), GradientReduction<T>(loop, evaluator, request));
  });
}

}  // namespace mmdkit
