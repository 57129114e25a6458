// Assignments are bits, so nothing is multiplied by them. For a strip of 16 rows and each group of
// 6 columns, a table holds the 64 possible weighted sums of those columns; an assignment then costs
// one lookup and one addition per group. Eight tables fill 32 kB and stay in L1 for all
// assignments. The arithmetic is float32, which suffices because both the tiles and the weights are
// centered.
#include "reductions/quadratic_forms.hpp"

#include <bit>

#include "reductions/block_values.hpp"
#include "reductions/sums_reduction.hpp"

namespace mmdkit {
namespace {

constexpr int kTableBits = 6, kTableCount = 8, kStripBytesLog2 = 6;
// A span is the columns that one set of tables covers.
constexpr Index kSpanColumns = kTableBits * kTableCount, kStripRows = 16;
using Strip = Eigen::Array<float, kStripRows, 1>;
using HalfStrip = Eigen::Array<float, 8, 1>;
static_assert(sizeof(Strip) == 1 << kStripBytesLog2);

// The eight subset sums of three columns, each plus `base`.
std::array<Strip, 8> compute_subset_sums(const Strip* columns, const Strip& base) {
  std::array<Strip, 8> sums;
  sums[0] = base;
  unroll<7>([&](int k) {
    const int subset = k + 1, highest_bit = subset >= 4 ? 2 : subset / 2;
    sums[subset] = sums[subset - (1 << highest_bit)] + columns[highest_bit];
  });
  return sums;
}

MMDKIT_HOT_LOOP void build_tables(const Strip* columns, float fraction, Strip* entry) {
  for (int table = 0; table < kTableCount; ++table, columns += kTableBits) {
    const Strip total =
        (columns[0] + columns[1]) + (columns[2] + columns[3]) + (columns[4] + columns[5]);
    const auto low_sums = compute_subset_sums(columns, total * -fraction);
    for (const Strip& high_sum : compute_subset_sums(columns + 3, Strip::Zero())) {
      unroll<8>([&](int k) { *entry++ = high_sum + low_sums[k]; });
    }
  }
}

MMDKIT_HOT_LOOP void add_table_entries(const Strip* tables, const std::uint64_t* bits,
                                       Index assignment_count, Strip* row_sums) {
  const char* const table_bytes = reinterpret_cast<const char*>(tables);
  for (Index assignment = 0; assignment < assignment_count; ++assignment) {
    const std::uint64_t word = bits[assignment];
    // One rotation and one mask give a byte offset; an index would cost three more instructions.
    const auto get_entry = [&](int table) -> const Strip& {
      const std::uint64_t rotated = std::rotr(word, (table * kTableBits - kStripBytesLog2) & 63);
      const std::uint64_t offset = rotated & (((1 << kTableBits) - 1) << kStripBytesLog2);
      return *reinterpret_cast<const Strip*>(table_bytes + (table << kTableBits) * sizeof(Strip) +
                                             offset);
    };
    row_sums[assignment] += ((get_entry(0) + get_entry(1)) + (get_entry(2) + get_entry(3))) +
                            ((get_entry(4) + get_entry(5)) + (get_entry(6) + get_entry(7)));
  }
}

// Collects each panel in float32 strips, and reduces it when the panel ends.
class QuadraticFormsReduction {
 public:
  QuadraticFormsReduction(const QuadraticFormsRequest& request, Index panel_rows)
      : request_(request),
        assignment_count_(request.assignments.count),
        strip_count_(panel_rows / kStripRows),
        tables_(kTableCount << kTableBits),
        row_sums_(assignment_count_, Strip::Zero()) {
    for (int byte = 0; byte < 256; ++byte) {
      for (int bit = 0; bit < 8; ++bit) {
        byte_weights_[byte][bit] = float((byte >> bit) & 1) - float(request.fraction);
      }
    }
  }

  void begin_chunk(const Chunk& chunk) {
    chunk_ = chunk;
    span_count_ = ceil_div(chunk.columns.size(), kSpanColumns);
    strips_.resize(request_.channel_count * strip_count_ * span_count_ * kSpanColumns);
    column_bits_.resize(span_count_ * assignment_count_);
    for (Index assignment = 0; assignment < assignment_count_; ++assignment) {
      for (Index span = 0; span < span_count_; ++span) {
        column_bits_[span * assignment_count_ + assignment] =
            request_.assignments.read_bits(assignment, chunk.columns.begin + span * kSpanColumns);
      }
    }
    sums_.assign(request_.channel_count * assignment_count_, 0.0);
  }

  template <class T>
  MMDKIT_HOT_LOOP void add_tile(const Tile<T>& tile) {
    const Index first_column = tile.columns.begin - chunk_.columns.begin;
    const T scale_factor = T(request_.scale_factor);
    for (Index channel = 0; channel < request_.channel_count; ++channel) {
      for (Index strip = 0; strip < kPanelRows<T> / kStripRows; ++strip) {
        const T* input = tile.get_channel(channel) + strip * kStripRows;
        Strip* output = get_strip(channel, strip) + first_column;
        for (Index k = 0; k < tile.columns.size(); ++k, input += kPanelRows<T>) {
          Strip values;
          for (Index row = 0; row < kStripRows; ++row)
            values[row] = float(input[row] * scale_factor);
          output[k] = values;
        }
      }
    }
  }

  // Replaces the panel's calls of add_tile, for a chunk that is the whole stored triangle.
  MMDKIT_HOT_LOOP void load_panel(const double* upper, Range rows) {
    for (Index first_row = rows.begin; first_row < rows.end; first_row += kStripRows) {
      Strip* const output = get_strip(0, (first_row - rows.begin) / kStripRows);
      for (Index column = first_row; column < chunk_.columns.end; ++column) {
        const double* const input = upper + count_block_entries(chunk_, column) + first_row;
        const auto convert_rows = [&](Index row_count) {
          for (Index row = 0; row < row_count; ++row) {
            output[column][row] = float(input[row] * request_.scale_factor);
          }
        };
        if (column - first_row >= kStripRows) {
          convert_rows(kStripRows);
        } else {
          output[column].setZero();
          convert_rows(column - first_row);
        }
      }
    }
  }

  void end_panel(Range rows) {
    row_bits_.resize(assignment_count_);
    for (Index assignment = 0; assignment < assignment_count_; ++assignment) {
      row_bits_[assignment] = request_.assignments.read_bits(assignment, rows.begin);
    }
    for (Index channel = 0; channel < request_.channel_count; ++channel) {
      for (Index strip = 0; strip * kStripRows < rows.size(); ++strip) {
        const Index diagonal_column = rows.begin + strip * kStripRows - chunk_.columns.begin;
        const Index first_column =
            chunk_.shape == BlockShape::kUpper ? std::max<Index>(diagonal_column, 0) : 0;
        Strip* columns = get_strip(channel, strip);
        Index span = first_column / kSpanColumns;
        std::fill(columns + span * kSpanColumns, columns + first_column, Strip::Zero());
        std::fill(columns + chunk_.columns.size(), columns + span_count_ * kSpanColumns,
                  Strip::Zero());
        for (; span < span_count_; ++span) {
          build_tables(columns + span * kSpanColumns, float(request_.fraction), tables_.data());
          add_table_entries(tables_.data(), column_bits_.data() + span * assignment_count_,
                            assignment_count_, row_sums_.data());
        }
        apply_row_weights(strip * kStripRows, sums_.data() + channel * assignment_count_);
      }
    }
  }

  Merge end_chunk() {
    return [&request = request_, sums = std::move(sums_)] {
      for (Index k = 0; k < std::ssize(sums); ++k)
        request.output[k] += sums[k] / request.scale_factor;
    };
  }

 private:
  Strip* get_strip(Index channel, Index strip) {
    return &strips_[(channel * strip_count_ + strip) * span_count_ * kSpanColumns];
  }

  MMDKIT_HOT_LOOP void apply_row_weights(Index first_bit, double* output) {
    for (Index assignment = 0; assignment < assignment_count_; ++assignment) {
      const std::uint64_t bits = row_bits_[assignment] >> first_bit;
      Strip& sums = row_sums_[assignment];
      const HalfStrip weighted = sums.head<8>() * byte_weights_[bits & 0xff] +
                                 sums.tail<8>() * byte_weights_[(bits >> 8) & 0xff];
      output[assignment] += weighted.sum();
      sums.setZero();
    }
  }

  const QuadraticFormsRequest& request_;
  Index assignment_count_, strip_count_, span_count_ = 0;
  Chunk chunk_;
  std::array<HalfStrip, 256> byte_weights_;  // the weights of the 8 rows that a byte assigns
  Buffer<Strip> strips_, tables_, row_sums_;
  std::vector<std::uint64_t> column_bits_, row_bits_;
  std::vector<double> sums_;
};

}  // namespace

void compute_quadratic_forms(const TileLoop& loop, const SumsRequest& sums,
                             const QuadraticFormsRequest& request) {
  dispatch_precision(loop, [&]<class T>() {
    reduce_tiles<T>(loop, SumsReduction<T>(sums), QuadraticFormsReduction(request, kPanelRows<T>));
  });
}

void compute_stored_quadratic_forms(const double* upper, Index size,
                                    const QuadraticFormsRequest& request) {
  const Range all_rows{0, size};
  QuadraticFormsReduction reduction(request, kPanelRows<float>);
  reduction.begin_chunk({{all_rows, all_rows, BlockShape::kUpper}});
  for (Index panel = 0; panel * kPanelRows<float> < size; ++panel) {
    const Range rows = all_rows.get_slice(panel, kPanelRows<float>);
    reduction.load_panel(upper, rows);
    reduction.end_panel(rows);
  }
  reduction.end_chunk()();
}

}  // namespace mmdkit
