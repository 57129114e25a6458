#pragma once

namespace mmdkit {

// Over millions of terms, uncompensated rounding would break the accuracy contract.
struct KahanSum {
  double value = 0, compensation = 0;

  void add(double term) {
    const double corrected = term - compensation, next = value + corrected;
    compensation = (next - value) - corrected;
    value = next;
  }
};

}  // namespace mmdkit
