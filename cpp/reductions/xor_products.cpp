// Take a segment of columns j, and a row e whose segment is no longer. The pairs
// (e ^ (j & masks[e]), j) are an orbit of the permutations, on which t acts as j -> j ^ t. With u
// and v the values of A and B along it, the orbit adds the sum of u[j] v[j ^ t], which is
// H(Hu * Hv)[t] / size for the Walsh-Hadamard transform H. So the products Hu * Hv of all orbits
// are added to one spectrum, which is transformed once, at the end.
//
// A task takes a band of rows e, one per vector lane, against the columns of one chunk.
#include "reductions/xor_products.hpp"

#include "reductions/sums_reduction.hpp"
#include "tiling/reduce_tiles.hpp"

namespace mmdkit {
namespace {

using V = Vec<float>;
constexpr int kLanes = V::kLanes, kMaxRadix = 16;
static_assert(kLanes <= kMaxRadix && kTileColumns % kLanes == 0 && kMinBandSize % kLanes == 0);

// Calls the template lambda `body` with `radix`, a power of two up to Max.
template <int Max, class Body>
void visit_radix(Index radix, const Body& body) {
  if constexpr (Max > 1) {
    if (radix < Max) return visit_radix<Max / 2>(radix, body);
  }
  body.template operator()<Max>();
}

// The Walsh-Hadamard transform of Radix registers.
template <int Radix, int Distance = 1>
EIGEN_ALWAYS_INLINE void apply_butterflies(V (&values)[Radix]) {
  if constexpr (Distance < Radix) {
    unroll<Radix / 2>([&](int k) {
      const int low = k / Distance * 2 * Distance + k % Distance;
      const V first = values[low], second = values[low + Distance];
      values[low] = first + second;
      values[low + Distance] = first - second;
    });
    apply_butterflies<Radix, 2 * Distance>(values);
  }
}

template <int Radix>
MMDKIT_HOT_LOOP void transform_in_registers(float* data, Index stride, Index width) {
  for (const float* const end = data + width; data < end; data += kLanes) {
    V values[Radix];
    unroll<Radix>([&](int k) { values[k] = V::load(data + k * stride); });
    apply_butterflies(values);
    unroll<Radix>([&](int k) { values[k].store(data + k * stride); });
  }
}

// Transforms across `count` arrays of `width` values that are `stride` apart.
void transform_arrays(float* data, Index count, Index stride, Index width) {
  if (count == 1) return;
  const Index radix = count <= kMaxRadix ? count : kMaxRadix / 2;
  visit_radix<kMaxRadix>(radix, [&]<int Radix>() {
    for (Index first = 0; first < count; first += Radix) {
      transform_in_registers<Radix>(data + first * stride, stride, width);
    }
  });
  for (Index k = 0; k < radix; ++k) {
    transform_arrays(data + k * stride, count / radix, radix * stride, width);
  }
}

// Adds `weight` times the inner products of Count pairs of arrays to `output`.
template <int Count>
MMDKIT_HOT_LOOP void add_inner_products(const float* first, const float* second, Index stride,
                                        Index width, double weight, double* output,
                                        Index output_stride) {
  V totals[Count];
  unroll<Count>([&](int k) { totals[k] = 0.0f; });
  for (const float* const end = first + width; first < end; first += kLanes, second += kLanes) {
    unroll<Count>([&](int k) {
      totals[k] =
          multiply_add(V::load(first + k * stride), V::load(second + k * stride), totals[k]);
    });
  }
  unroll<Count>([&](int k) { output[k * output_stride] += weight * sum_lanes(totals[k]); });
}

void transform_spectrum(std::span<double> values) {
  for (Index distance = 1; distance < std::ssize(values); distance *= 2) {
    for (Index first = 0; first < std::ssize(values); first += 2 * distance) {
      for (Index k = first; k < first + distance; ++k) {
        const double difference = values[k] - values[k + distance];
        values[k] += values[k + distance];
        values[k + distance] = difference;
      }
    }
  }
}

V load_scaled(const float* source, float scale) { return V::load(source) * scale; }

V load_scaled(const double* source, double scale) {
  float lanes[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = float(source[lane] * scale);
  return V::load(lanes);
}

// Lane l of the result is lane l ^ Mask of `value`.
template <int Mask, int... Lane>
EIGEN_ALWAYS_INLINE V permute_lanes(V value, std::integer_sequence<int, Lane...>) {
#if EIGEN_COMP_CLANG || (EIGEN_COMP_GNUC && __GNUC__ >= 12)
  return V::Packet(__builtin_shufflevector(value.raw, value.raw, (Lane ^ Mask)...));
#else
  float input[kLanes];
  value.store(input);
  const float output[] = {input[Lane ^ Mask]...};
  return V::load(output);
#endif
}

// Loads the orbits' values in one column per lane, for rows whose segments hold whole vectors.
template <class T, int... Column>
EIGEN_ALWAYS_INLINE void load_orbits(const T* source, T scale, V (&values)[kLanes],
                                     std::integer_sequence<int, Column...> lanes) {
  ((values[Column] =
        permute_lanes<Column>(load_scaled(source + Column * kPanelRows<T>, scale), lanes)),
   ...);
}

// The same for Radix columns and the rows of shorter segments, whose `masks` it takes.
template <class T, int Radix>
void gather_orbits(const T* source, T scale, std::span<const std::int64_t> masks,
                   V (&values)[Radix]) {
  for (Index column = 0; column < Radix; ++column, source += kPanelRows<T>) {
    float lanes[kLanes] = {};
    for (Index lane = 0; lane < std::min<Index>(kLanes, std::ssize(masks)); ++lane) {
      lanes[lane] = float(source[lane ^ (column & masks[lane])] * scale);
    }
    values[column] = V::load(lanes);
  }
}

struct BandResult {
  std::vector<double> spectrum;
  std::vector<Merge> sum_merges = {};
};

// The state of one thread. It satisfies `Reduction` for the squares that make up a band.
template <class T>
class OrbitTransformer {
 public:
  OrbitTransformer(const TileLoop& loop, const SumsRequest& sums, const XorProductsRequest& request)
      : request_(request),
        generator_(loop),
        sums_(sums),
        channel_count_(loop.count_channels()),
        stride_(request.band_size + kCacheLineBytes / Index{sizeof(float)}),
        channel_stride_(get_column_offset(std::min(loop.grid.get_chunk_size(), sums.row_count))),
        values_(channel_count_ * channel_stride_) {}

  // Adds the orbits of `rows` in `columns`, whose masks are equal. If `columns` contains `rows`,
  // other orbits hold the same pairs in the opposite order.
  void add_orbits(Range rows, Range columns, BandResult& result) {
    if (rows.size() <= 0) return;
    const Index band_size = request_.band_size;
    const bool is_visited_twice = columns.contains(rows);
    rows_ = rows;
    columns_ = columns;
    segment_size_ = request_.masks[columns.begin] + 1;
    width_ = round_up(rows.size(), kLanes);
    for (Index slice = 0; slice * band_size < columns.size(); ++slice) {
      Chunk square{{.rows = rows,
                    .columns = columns.get_slice(slice, band_size),
                    .shape = BlockShape::kOffDiagonal,
                    .row_output = 0,
                    .column_output = is_visited_twice ? kNoOutput : 0},
                   /*block_index=*/is_visited_twice};
      // In these columns, the orbits of `rows` pass through another band of the same segment.
      square.rows.begin ^= square.columns.begin & request_.masks[rows.begin] & -band_size;
      square.rows.end = square.rows.begin + rows.size();
      result.sum_merges.push_back(reduce_chunk(square, generator_, *this));
    }
    add_spectrum((is_visited_twice ? 1 : 2) / static_cast<double>(segment_size_), result.spectrum);
  }

  void begin_chunk(const Chunk& square) {
    sums_.begin_chunk(square);
    square_columns_ = square.columns;
  }

  // The transform has three stages, each on data that is in cache: within groups of kLanes columns
  // here, within a square in end_chunk, and across the squares in add_spectrum.
  void add_tile(const Tile<T>& tile) {
    sums_.add_tile(tile);
    visit_radix<kLanes>(segment_size_, [&]<int Radix>() {
      for (Index channel = 0; channel < channel_count_; ++channel) {
        store_orbits<Radix>(tile, channel);
      }
    });
  }

  void end_panel(Range rows) { sums_.end_panel(rows); }

  Merge end_chunk() {
    const Index size = std::min(segment_size_, request_.band_size);
    for (Index channel = 0; size > kLanes && channel < channel_count_; ++channel) {
      for (Index first = square_columns_.begin; first < square_columns_.end; first += size) {
        for (Index column = first; column < first + kLanes; ++column) {
          transform_arrays(get_column(channel, column), size / kLanes, kLanes * stride_, width_);
        }
      }
    }
    return sums_.end_chunk();
  }

 private:
  // Padding after each column and each square keeps strided columns out of each other's cache sets.
  Index get_column_offset(Index column) const {
    return (column + column / request_.band_size) * stride_;
  }

  float* get_column(Index channel, Index column) {
    return &values_[channel * channel_stride_ + get_column_offset(column - columns_.begin)];
  }

  template <int Radix>
  MMDKIT_HOT_LOOP void store_orbits(const Tile<T>& tile, Index channel) {
    const T scale = T(request_.scale_factors[channel]);
    const Index stride = stride_, first_row = rows_.begin;
    const Range rows = tile.rows, columns = tile.columns;
    float* const output = get_column(channel, columns.begin);
    const auto store_row_vector = [&](Index row, const auto& load_values) {
      const Index mask = request_.masks[row];
      const T* source = tile.get_channel(channel) + (row - rows.begin);
      for (Index k = 0; k < columns.size(); k += Radix, source += Radix * kPanelRows<T>) {
        V values[Radix];
        load_values(source, values);
        apply_butterflies(values);
        float* const orbits =
            output + k * stride + ((row ^ ((columns.begin + k) & mask)) - first_row);
        unroll<Radix>([&](int c) { values[c].store(orbits + c * stride); });
      }
    };
    Index row = rows.begin;
    if constexpr (Radix == kLanes) {
      for (; row < rows.end && request_.masks[row] >= kLanes - 1; row += kLanes) {
        store_row_vector(row, [&](const T* source, V(&values)[Radix]) {
          load_orbits(source, scale, values, std::make_integer_sequence<int, kLanes>{});
        });
      }
    }
    for (; row < rows.end; row += kLanes) {
      store_row_vector(row, [&](const T* source, V(&values)[Radix]) {
        gather_orbits(source, scale, request_.masks.subspan(row, rows.end - row), values);
      });
    }
  }

  void add_spectrum(double weight, std::vector<double>& spectrum) {
    const Index size = std::min(segment_size_, request_.band_size), count = segment_size_ / size;
    const Index stride = get_column_offset(size), group_size = request_.masks[0] + 1;
    for (Index first = columns_.begin; first < columns_.end; first += segment_size_) {
      for (Index frequency = 0; frequency < size; ++frequency) {
        float* const data = get_column(0, first + frequency);
        for (Index channel = 0; channel < channel_count_; ++channel) {
          transform_arrays(data + channel * channel_stride_, count, stride, width_);
        }
        double* output = &spectrum[frequency];
        for (Index a = 0; a < request_.first_channel_count; ++a) {
          for (Index b = request_.first_channel_count; b < channel_count_; ++b) {
            visit_radix<kMaxRadix / 2>(count, [&]<int Count>() {
              for (Index k = 0; k < count; k += Count) {
                const float* const arrays = data + k * stride;
                add_inner_products<Count>(arrays + a * channel_stride_,
                                          arrays + b * channel_stride_, stride, width_, weight,
                                          output + k * size, size);
              }
            });
            output += group_size;
          }
        }
      }
    }
  }

  const XorProductsRequest& request_;
  TileGenerator<T> generator_;
  SumsReduction<T> sums_;
  Index channel_count_, stride_, channel_stride_;
  Buffer<float> values_;  // [channel][column][orbit]

  Range rows_, columns_, square_columns_;
  Index segment_size_ = 0, width_ = 0;
};

// Returns the end of the rows in `rows` that have the mask of the first.
Index find_mask_end(std::span<const std::int64_t> masks, Range rows) {
  const auto first = masks.begin() + rows.begin;
  return std::upper_bound(first, first + rows.size(), *first, std::greater()) - masks.begin();
}

// In an upper block, a chunk's rows precede its columns and so have the longer segments. They are
// the columns here.
template <class T>
void add_band(OrbitTransformer<T>& transformer, std::span<const std::int64_t> masks, Range band,
              Range chunk_rows, BandResult& result) {
  for (Index first = chunk_rows.begin; first < std::min(chunk_rows.end, band.end);) {
    const Range columns{first, find_mask_end(masks, {first, chunk_rows.end})};
    const Range own_rows{std::max(band.begin, first), std::min(band.end, columns.end)};
    transformer.add_orbits(own_rows, columns, result);
    transformer.add_orbits({std::max(band.begin, columns.end), band.end}, columns, result);
    first = columns.end;
  }
}

}  // namespace

void compute_xor_products(const TileLoop& loop, const SumsRequest& sums,
                          const XorProductsRequest& request) {
  const Index group_size = request.masks[0] + 1, first_count = request.first_channel_count;
  const std::span output(request.output,
                         first_count * (loop.count_channels() - first_count) * group_size);
  const Index band_count = loop.grid.get_chunk_size() / request.band_size;
  dispatch_precision(loop, [&]<class T>() {
    parallel_for(loop.grid.get_chunk_count() * band_count, loop.parallel, [&]() -> Worker {
      return [&, transformer =
                     std::make_shared<OrbitTransformer<T>>(loop, sums, request)](Index task) {
        const Chunk chunk = loop.grid.get_chunk(task / band_count);
        const Range band = chunk.columns.get_slice(task % band_count, request.band_size);
        if (band.size() <= 0) return Merge{};
        BandResult band_result{std::vector<double>(output.size())};
        add_band(*transformer, request.masks, band, chunk.rows, band_result);
        return Merge([output, result = std::move(band_result)] {
          std::ranges::transform(output, result.spectrum, output.begin(), std::plus());
          for (const Merge& merge : result.sum_merges) merge();
        });
      };
    });
  });
  for (Index first = 0; first < std::ssize(output); first += group_size) {
    transform_spectrum(output.subspan(first, group_size));
  }
}

}  // namespace mmdkit
