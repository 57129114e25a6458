// Detects that other programs occupy the cores.
//
// An OpenMP region ends only after every thread has been scheduled, which then takes a time slice
// of some milliseconds, however short the loop is. Results do not depend on the thread count, so
// timings may select it.
#pragma once

#include <algorithm>
#include <chrono>

namespace mmdkit {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

class ContentionMonitor {
 public:
  // Whether a loop gains from threads even if it waits for a time slice. An estimate from a shorter
  // `elapsed_time` could be inflated many times by one preemption.
  static bool is_long_loop(Seconds elapsed_time, Seconds remaining_time) {
    return std::min(elapsed_time, remaining_time) > kMinLongTime;
  }

  // If true, short loops should run on the calling thread alone.
  bool is_backing_off(Clock::time_point now) const { return now < backoff_end_; }

  // Records a parallel loop, given an estimate of its duration on the calling thread alone.
  void record_loop(Seconds serial_time, Seconds parallel_time, Clock::time_point now) {
    const Seconds gain = serial_time - parallel_time;
    if (gain < Seconds(0) && -gain < kMinStall) return;
    credit_ = std::min(credit_ + gain, kMaxCredit);
    if (credit_ >= Seconds(0)) return;
    backoff_end_ = now + std::chrono::duration_cast<Clock::duration>(
                             std::min(-credit_ * kBackoffRatio, kMaxBackoff));
    credit_ = Seconds(0);
  }

 private:
  static constexpr Seconds kMinLongTime{0.02};
  // A smaller loss is the latency of a wake-up, or an error of the estimate.
  static constexpr Seconds kMinStall{3e-4};
  // Earlier gains offset a stall, so that a rare one does not disable threads on an idle machine.
  static constexpr Seconds kMaxCredit{0.005};
  // The backoff is this multiple of the lost time, which bounds the cost of the next attempt.
  static constexpr double kBackoffRatio = 50;
  static constexpr Seconds kMaxBackoff{1.0};

  Seconds credit_{0};
  Clock::time_point backoff_end_;
};

}  // namespace mmdkit
