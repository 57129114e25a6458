#include "algorithms/distance_covariance.hpp"

#include "algorithms/kahan_sum.hpp"
#include "simd/buffer.hpp"
#include "simd/vector.hpp"

namespace mmdkit {
namespace {

struct Point {
  double x, y;
};

// Merges two runs that are sorted by y, where the second has the larger x. Returns the sum of
// (x - x') |y - y'| over the pairs with one point in each.
double merge_runs(const Point* first, const Point* middle, const Point* last, Point* output) {
  // Per run, the count and the sums of x, y and x y over the points already merged.
  using Moments = Eigen::Array4d;
  constexpr Index kSliceSize = 256;  // short sums, so that rounding errors cannot accumulate
  const Point *left = first, *right = middle;
  Moments merged_moments[2] = {Moments::Zero(), Moments::Zero()};
  KahanSum total;
  for (Index remaining = last - first; remaining > 0; remaining -= kSliceSize) {
    Moments slice_moments[2] = {Moments::Zero(), Moments::Zero()};
    double sum = 0;
    for (Index k = 0; k < std::min(kSliceSize, remaining); ++k) {
      const bool is_right = left == middle || (right != last && right->y < left->y);
      const Point point = *output++ = *(is_right ? right : left);
      right += is_right, left += !is_right;
      const Moments other = merged_moments[!is_right] + slice_moments[!is_right];
      const double products =
          point.x * (other[0] * point.y - other[2]) - (other[1] * point.y - other[3]);
      sum += (2.0 * is_right - 1) * products;
      slice_moments[is_right] += Moments(1, point.x, point.y, point.x * point.y);
    }
    merged_moments[0] += slice_moments[0], merged_moments[1] += slice_moments[1];
    total.add(sum);
  }
  return total.value;
}

}  // namespace

double compute_distance_products(const double* x, const double* y, Index size,
                                 const ParallelOptions& parallel) {
  constexpr Index kMinPointsPerTask = 4096;
  Buffer<Point> points(size), merged(size);
  for (Index k = 0; k < size; ++k) points[k] = {x[k], y[k]};
  KahanSum total;
  for (Index run_size = 1; run_size < size; run_size *= 2, points.swap(merged)) {
    const Index points_per_task = std::max(2 * run_size, kMinPointsPerTask);
    parallel_for(ceil_div(size, points_per_task), parallel, [&]() -> Worker {
      return [&](Index task) -> Merge {
        const auto get_point = [&](Index k) { return points.data() + std::min(k, size); };
        const Range slice = Range{0, size}.get_slice(task, points_per_task);
        KahanSum sum;
        for (Index k = slice.begin; k < slice.end; k += 2 * run_size) {
          sum.add(merge_runs(get_point(k), get_point(k + run_size), get_point(k + 2 * run_size),
                             &merged[k]));
        }
        return [&total, sum] { total.add(sum.value); };
      };
    });
  }
  return total.value;
}

}  // namespace mmdkit
