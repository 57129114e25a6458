#include "kernels/evaluator.hpp"

#include <cmath>
#include <functional>

#include "kernels/profiles.hpp"

namespace mmdkit {
namespace {

template <bool IsDerivative, class T, class Profile>
MMDKIT_HOT_LOOP void apply_profile(Profile profile, const T* input, Index size, T* output) {
  // Independent vectors in flight hide the latency of a long polynomial. GCC interleaves them only
  // with -fschedule-insns, which CMakeLists.txt sets for this file.
  constexpr int kBatchSize = 4, kLanes = Vec<T>::kLanes;
  for (Index offset = 0; offset < size; offset += kBatchSize * kLanes) {
    Vec<T> results[kBatchSize];
    unroll<kBatchSize>([&](int k) {
      const auto metric = Vec<T>::load(input + offset + k * kLanes);
      if constexpr (IsDerivative) {
        results[k] = profile.differentiate(metric);
      } else {
        results[k] = profile.evaluate(metric);
      }
    });
    unroll<kBatchSize>([&](int k) { results[k].store(output + offset + k * kLanes); });
  }
}

template <class T>
void evaluate_factor(const KernelEvaluator::ChannelFactor& factor,
                     const KernelEvaluator::MetricArrays<T>& metrics, Index size, T* output) {
  const T* const input = metrics[factor.metric_index];
  visit_profile<T>(factor.factor, [&](auto profile) {
    factor.is_derivative ? apply_profile<true>(profile, input, size, output)
                         : apply_profile<false>(profile, input, size, output);
  });
}

template <class T>
void scale_values(T weight, Index size, T* values) {
  if (weight != 1) transform_vectors(size, values, [=](Vec<T> a) { return a * weight; }, values);
}

template <class T>
void evaluate_channel(const KernelEvaluator::Channel& channel,
                      const KernelEvaluator::MetricArrays<T>& metrics, Index size, T* output,
                      T* term_scratch, T* factor_scratch) {
  KernelEvaluator::evaluate_product<T>(1, channel[0].factors, metrics, size, output,
                                       factor_scratch);
  scale_values(T(channel[0].weight), size, output);
  for (const KernelEvaluator::ChannelTerm& term : std::span(channel).subspan(1)) {
    KernelEvaluator::evaluate_product<T>(1, term.factors, metrics, size, term_scratch,
                                         factor_scratch);
    const Vec<T> weight = T(term.weight);
    const auto add_weighted = [=](Vec<T> a, Vec<T> sum) { return multiply_add(a, weight, sum); };
    transform_vectors(size, output, add_weighted, term_scratch, output);
  }
}

// Each squaring doubles the rounding error. After three, it is below 5e-7 in float32.
constexpr int kMaxSquaringCount = 3;

// Returns the factor of a channel that is exp(-scale m) and nothing else, or null.
const Factor* find_exponential(const KernelEvaluator::Channel& channel) {
  if (channel.size() != 1 || channel[0].weight != 1 || channel[0].factors.size() != 1) {
    return nullptr;
  }
  const auto& [factor, metric_index, is_derivative] = channel[0].factors[0];
  return factor.profile == ProfileKind::kExponential && !is_derivative ? &factor : nullptr;
}

std::vector<int> list_squaring_counts(std::span<const KernelEvaluator::Channel> channels) {
  std::vector<int> counts(channels.size(), 0);
  int chain_count = 0;  // the squarings since the last channel that was evaluated directly
  for (Index index = 1; index < std::ssize(channels); ++index) {
    const Factor* const base = find_exponential(channels[index - 1]);
    const Factor* const power = find_exponential(channels[index]);
    if (base && power && base->metric == power->metric) {
      for (int count = 1; chain_count + count <= kMaxSquaringCount; ++count) {
        if (power->scale == base->scale * (1 << count)) counts[index] = count;
      }
    }
    chain_count = counts[index] > 0 ? chain_count + counts[index] : 0;
  }
  return counts;
}

// Like exp2, it flushes to 0 where a product of two results would be subnormal.
template <class T>
MMDKIT_HOT_LOOP void square_repeatedly(const T* input, int count, Index size, T* output) {
  const Vec<T> min_input = T(std::exp2(Exp2Constants<T>::kMinExponent / (1 << count)));
  // A constant count in each copy of the loop lets the compiler unroll the squarings.
  unroll<kMaxSquaringCount>([&](int index) {
    if (count != index + 1) return;
    const auto raise_to_power = [&](Vec<T> a) {
      a = select_positive(a - min_input, a);
      for (int k = 0; k <= index; ++k) a = a * a;
      return a;
    };
    transform_vectors(size, output, raise_to_power, input);
  });
}

}  // namespace

KernelEvaluator::KernelEvaluator(std::span<const Kernel> kernels, bool has_derivatives) {
  for (const Kernel& kernel : kernels) {
    Channel& channel = channels_.emplace_back();
    for (const Term& term : kernel.terms) {
      channel.push_back({term.weight, {}});
      for (const Factor& factor : term.factors) {
        channel.back().factors.push_back({factor, register_metric(factor), false});
      }
    }
  }
  if (has_derivatives) add_derivative_channels();
  squaring_counts_ = list_squaring_counts(channels_);
}

void KernelEvaluator::add_derivative_channels() {
  channels_.resize(1 + metrics_.size());
  for (const ChannelTerm& term : channels_[0]) {
    // The product rule.
    for (Index k = 0; k < std::ssize(term.factors); ++k) {
      channels_[1 + term.factors[k].metric_index].emplace_back(term).factors[k].is_derivative =
          true;
    }
  }
}

Index KernelEvaluator::register_metric(const Factor& factor) {
  const double resolution =
      visit_profile<double>(factor, [](auto profile) { return profile.get_resolution(); });
  for (Index index = 0; index < std::ssize(metrics_); ++index) {
    if (metrics_[index].metric != factor.metric) continue;
    metrics_[index].resolution = std::min(metrics_[index].resolution, resolution);
    return index;
  }
  metrics_.push_back({factor.metric, resolution});
  return std::ssize(metrics_) - 1;
}

template <class T>
void KernelEvaluator::evaluate_product(T weight, std::span<const ChannelFactor> factors,
                                       const MetricArrays<T>& metrics, Index size, T* output,
                                       T* factor_scratch) {
  evaluate_factor(factors[0], metrics, size, output);
  scale_values(weight, size, output);
  for (const ChannelFactor& factor : factors.subspan(1)) {
    evaluate_factor(factor, metrics, size, factor_scratch);
    transform_vectors(size, output, std::multiplies<Vec<T>>(), output, factor_scratch);
  }
}

template <class T>
void KernelEvaluator::evaluate_channels(const MetricArrays<T>& metrics, Index size, T* output,
                                        Index stride, T* term_scratch, T* factor_scratch) const {
  for (Index index = 0; index < std::ssize(channels_); ++index, output += stride) {
    if (const int count = squaring_counts_[index]; count > 0) {
      square_repeatedly(output - stride, count, size, output);
    } else {
      evaluate_channel(channels_[index], metrics, size, output, term_scratch, factor_scratch);
    }
  }
}

template void KernelEvaluator::evaluate_product(float, std::span<const ChannelFactor>,
                                                const MetricArrays<float>&, Index, float*, float*);
template void KernelEvaluator::evaluate_product(double, std::span<const ChannelFactor>,
                                                const MetricArrays<double>&, Index, double*,
                                                double*);
template void KernelEvaluator::evaluate_channels(const MetricArrays<float>&, Index, float*, Index,
                                                 float*, float*) const;
template void KernelEvaluator::evaluate_channels(const MetricArrays<double>&, Index, double*, Index,
                                                 double*, double*) const;

}  // namespace mmdkit
