// The one kernel evaluator: it maps arrays of metric values to arrays of kernel values.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "kernels/specification.hpp"
#include "runtime/index.hpp"

namespace mmdkit {

// A channel is one output: a kernel, or its derivative with respect to a metric. Array sizes are
// multiples of kPanelRows<T>, and T is float or double.
class KernelEvaluator {
 public:
  struct MetricUsage {
    Metric metric;
    double resolution;  // the smallest among the profiles of this metric; see profiles.hpp
  };

  struct ChannelFactor {
    Factor factor;
    Index metric_index;
    bool is_derivative;
  };

  struct ChannelTerm {
    double weight;
    std::vector<ChannelFactor> factors;
  };

  using Channel = std::vector<ChannelTerm>;

  // One array per element of get_metrics().
  template <class T>
  using MetricArrays = std::array<const T*, kMetricCount>;

  // One channel per kernel. With `has_derivatives`, the one kernel's channel is followed by its
  // derivative with respect to each metric.
  KernelEvaluator(std::span<const Kernel> kernels, bool has_derivatives);

  // The distinct metrics, in order of first use.
  const std::vector<MetricUsage>& get_metrics() const { return metrics_; }
  const std::vector<Channel>& get_channels() const { return channels_; }

  // If true, `output` may alias the metric array, and the scratch arrays are unused.
  bool has_single_factor() const {
    return channels_.size() == 1 && channels_[0].size() == 1 && channels_[0][0].factors.size() == 1;
  }

  // output = weight times each of `factors`, multiplied in that order.
  template <class T>
  static void evaluate_product(T weight, std::span<const ChannelFactor> factors,
                               const MetricArrays<T>& metrics, Index size, T* output,
                               T* factor_scratch);

  // Writes each channel, the sum of its terms, `stride` values after the one before it.
  template <class T>
  void evaluate_channels(const MetricArrays<T>& metrics, Index size, T* output, Index stride,
                         T* term_scratch, T* factor_scratch) const;

 private:
  Index register_metric(const Factor& factor);
  void add_derivative_channels();

  std::vector<MetricUsage> metrics_;
  std::vector<Channel> channels_;
  // A positive count means that the channel is the preceding one, squared that many times.
  std::vector<int> squaring_counts_;
};

}  // namespace mmdkit
