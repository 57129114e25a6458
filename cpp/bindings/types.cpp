// The enums and structs that cross the boundary. Each struct validates its arguments when it is
// constructed, keeps its arrays alive, and is immutable afterwards.
#include <pybind11/native_enum.h>
#include <pybind11/typing.h>

#include <cmath>
#include <optional>

#include "bindings/bindings.hpp"
#include "bindings/gil.hpp"
#include "bindings/validation.hpp"
#include "tiling/tile_loop.hpp"

namespace mmdkit {
namespace {

using ProgressCallback = py::typing::Callable<void(py::float_)>;
using ChunkCallback = py::typing::Callable<FloatArray(py::int_, py::int_, py::int_, py::int_)>;

struct BlockList {
  std::vector<Block> blocks;
};

// The core copies this pointer without the GIL. A bound object always outlives those copies, so
// the Python references are released with the GIL held.
template <class... Objects>
MemoryOwner retain_objects(Objects... objects) {
  return std::make_shared<std::tuple<Objects...>>(std::move(objects)...);
}

Factor create_factor(Metric metric, ProfileKind profile, double scale, double exponent,
                     double offset) {
  require(!std::isnan(scale) && !std::isnan(exponent) && !std::isnan(offset),
          "scale, exponent and offset must not be NaN, got {}, {} and {}", scale, exponent, offset);
  const bool is_count = exponent >= 0 && exponent <= std::numeric_limits<int>::max() &&
                        exponent == std::floor(exponent);
  require(profile != ProfileKind::kPower || is_count,
          "exponent must be a nonnegative 32-bit integer for ProfileKind.POWER, got {}", exponent);
  return {metric, profile, scale, exponent, offset};
}

Kernel create_kernel(const std::vector<double>& weights, std::vector<std::vector<Factor>> factors) {
  check_bounds("len(weights)", std::ssize(weights), 1);
  require(factors.size() == weights.size(), "len(factors) must equal len(weights)={}, got {}",
          std::ssize(weights), std::ssize(factors));
  Kernel kernel;
  for (Index k = 0; k < std::ssize(weights); ++k) {
    require(!factors[k].empty(), "factors[{}] must not be empty", k);
    kernel.terms.push_back({weights[k], std::move(factors[k])});
  }
  return kernel;
}

RowSet create_row_set(std::vector<py::array> arrays, Index categorical_column_count,
                      std::optional<IndexArray> row_indices, std::optional<FloatArray> origin) {
  check_bounds("len(arrays)", std::ssize(arrays), 1);
  RowSet rows{
      .arrays = {}, .column_count = kAnySize, .categorical_column_count = categorical_column_count};
  for (const py::array& array : arrays) {
    rows.arrays.push_back(view_strided_array("each of arrays", array, rows.column_count));
    rows.row_count += array.shape(0);
    rows.column_count = array.shape(1);
    check_bounds("the row count of arrays", rows.row_count, 0);
  }
  check_bounds("the column count of arrays", rows.column_count, 1);
  check_bounds("categorical_column_count", categorical_column_count, 0, rows.column_count);
  if (origin) {
    check_shape("origin", *origin, {rows.column_count});
    rows.origin = origin->data();
  }
  if (row_indices) {
    check_shape("row_indices", *row_indices, {kAnySize});
    const std::span indices(row_indices->data(), row_indices->size());
    const auto is_invalid = [&](std::int64_t index) {
      return std::uint64_t(index) >= std::uint64_t(rows.row_count);
    };
    if (const auto invalid = std::ranges::find_if(indices, is_invalid); invalid != indices.end()) {
      require(false, "row_indices[{}] must be in range({}), got {}", invalid - indices.begin(),
              rows.row_count, *invalid);
    }
    rows.row_indices = indices.data();
    rows.row_count = std::ssize(indices);
  }
  rows.owner = retain_objects(std::move(arrays), std::move(row_indices), std::move(origin));
  return rows;
}

// Casting an enum member runs Python code, so consecutive equal shapes are cast once.
std::vector<BlockShape> cast_shapes(const py::iterable& objects) {
  std::vector<BlockShape> shapes;
  py::object previous;
  for (const py::handle object : objects) {
    if (object.is(previous)) {
      shapes.push_back(shapes.back());
      continue;
    }
    py::detail::make_caster<BlockShape> caster;
    if (!caster.load(object, false)) throw py::type_error("shapes must hold BlockShape members");
    shapes.push_back(static_cast<BlockShape&>(caster));
    previous = py::reinterpret_borrow<py::object>(object);
  }
  return shapes;
}

BlockList create_block_list(const std::vector<Index>& row_starts,
                            const std::vector<Index>& row_stops,
                            const std::vector<Index>& column_starts,
                            const std::vector<Index>& column_stops,
                            const py::typing::Iterable<BlockShape>& shape_objects,
                            const std::vector<std::optional<Index>>& row_outputs,
                            const std::vector<std::optional<Index>>& column_outputs) {
  const std::vector<BlockShape> shapes = cast_shapes(shape_objects);
  const Index count = std::ssize(row_starts);
  for (const Index size :
       {std::ssize(row_stops), std::ssize(column_starts), std::ssize(column_stops),
        std::ssize(shapes), std::ssize(row_outputs), std::ssize(column_outputs)}) {
    require(size == count, "every field must have len(row_starts)={} elements, got {}", count,
            size);
  }
  BlockList list;
  list.blocks.reserve(count);
  for (Index k = 0; k < count; ++k) {
    const Range rows{row_starts[k], row_stops[k]}, columns{column_starts[k], column_stops[k]};
    for (const auto [start, stop] : {rows, columns}) {
      require(0 <= start && start <= stop,
              "block {} must have 0 <= start <= stop, got range({}, {})", k, start, stop);
    }
    require(shapes[k] != BlockShape::kUpper || rows == columns,
            "block {} is UPPER, so its columns must equal its rows, range({}, {})", k, rows.begin,
            rows.end);
    require(shapes[k] != BlockShape::kDiagonal || rows.size() == columns.size(),
            "block {} is DIAGONAL, so it must be square, got {} rows and {} columns", k,
            rows.size(), columns.size());
    check_bounds("row_output", row_outputs[k].value_or(0), 0);
    check_bounds("column_output", column_outputs[k].value_or(0), 0);
    list.blocks.push_back({.rows = rows,
                           .columns = columns,
                           .shape = shapes[k],
                           .row_output = row_outputs[k].value_or(kNoOutput),
                           .column_output = column_outputs[k].value_or(kNoOutput)});
  }
  return list;
}

GramSource attach_offsets(GramSource source, std::optional<FloatArray> centering_offsets) {
  if (centering_offsets) {
    check_shape("centering_offsets", *centering_offsets, {source.channel_count, source.row_count});
    source.centering_offsets = centering_offsets->data();
    source.owner = retain_objects(std::move(centering_offsets));
  }
  return source;
}

GramSource create_kernel_source(const RowSet& rows, std::vector<Kernel> kernels,
                                std::optional<FloatArray> centering_offsets,
                                double max_metric_error) {
  check_bounds("len(kernels)", std::ssize(kernels), 1);
  require(max_metric_error >= 0, "max_metric_error must be at least 0, got {}", max_metric_error);
  return attach_offsets({.row_count = rows.row_count,
                         .channel_count = std::ssize(kernels),
                         .rows = rows,
                         .kernels = std::move(kernels),
                         .max_metric_error = max_metric_error},
                        std::move(centering_offsets));
}

GramSource create_table_source(const FloatArray& table,
                               std::optional<FloatArray> centering_offsets) {
  check_shape("table", table, {kAnySize, kAnySize, kAnySize});
  const Index size = table.shape(2);
  check_shape("table", table, {kAnySize, size, size});
  check_bounds("len(table)", table.shape(0), 1);
  const auto read_chunk = [size, values = table.data(),
                           owner = retain_objects(table)](const Chunk& chunk) {
    return StoredChunk{.values = values + chunk.columns.begin * size + chunk.rows.begin,
                       .channel_stride = size * size,
                       .column_stride = size};
  };
  return attach_offsets(
      {.row_count = size, .channel_count = table.shape(0), .read_chunk = read_chunk},
      std::move(centering_offsets));
}

GramSource create_callback_source(const ChunkCallback& evaluate_chunk, Index row_count,
                                  std::optional<FloatArray> centering_offsets) {
  check_bounds("row_count", row_count, 0);
  const auto read_chunk = [callback = py::handle(evaluate_chunk),
                           owner = retain_objects(evaluate_chunk)](const Chunk& chunk) {
    const ScopedGilAcquire acquire;
    const FloatArray array(
        callback(chunk.rows.begin, chunk.rows.end, chunk.columns.begin, chunk.columns.end));
    check_shape("the result of evaluate_chunk", array, {chunk.columns.size(), chunk.rows.size()});
    const auto copy =
        std::make_shared<std::vector<double>>(array.data(), array.data() + array.size());
    return StoredChunk{.values = copy->data(), .column_stride = chunk.rows.size(), .owner = copy};
  };
  return attach_offsets({.row_count = row_count,
                         .channel_count = 1,
                         .read_chunk = read_chunk,
                         .requires_calling_thread = true},
                        std::move(centering_offsets));
}

ParallelOptions create_parallel_options(int thread_count,
                                        const std::optional<ProgressCallback>& report_progress) {
  check_bounds("thread_count", thread_count, 1);
  const py::handle callback = report_progress ? py::handle(*report_progress) : py::handle();
  return {thread_count, [callback, owner = retain_objects(report_progress)](double fraction) {
            const ScopedGilAcquire acquire;
            if (PyErr_CheckSignals() != 0) throw py::error_already_set();
            if (callback) callback(fraction);
          }};
}

TileLoop create_tile_loop(std::vector<GramSource> sources, const BlockList& blocks,
                          Index chunk_size, bool use_float32, const ParallelOptions& parallel,
                          Index part_index, Index part_count) {
  check_bounds("len(sources)", std::ssize(sources), 1);
  check_bounds("chunk_size", chunk_size, 1);
  check_bounds("part_count", part_count, 1, Index{1} << 20);
  check_bounds("part_index", part_index, 0, part_count - 1);
  const Index row_count = sources[0].row_count;
  for (const GramSource& source : sources) {
    require(source.row_count == row_count, "all sources must have {} rows, got {}", row_count,
            source.row_count);
    require(!source.requires_calling_thread || parallel.thread_count == 1,
            "thread_count must be 1 for a callback source, got {}", parallel.thread_count);
  }
  for (const Block& block : blocks.blocks) {
    check_bounds("row_stop", block.rows.end, 0, row_count);
    check_bounds("column_stop", block.columns.end, 0, row_count);
  }
  return {std::move(sources), Grid(blocks.blocks, chunk_size, part_index, part_count), use_float32,
          parallel};
}

void bind_enums(py::module_& module) {
  py::native_enum<Metric>(module, "Metric", "enum.Enum")
      .value("SQUARED_EUCLIDEAN", Metric::kSquaredEuclidean)
      .value("CITYBLOCK", Metric::kCityblock)
      .value("DOT", Metric::kDot)
      .finalize();
  py::native_enum<ProfileKind>(module, "ProfileKind", "enum.Enum")
      .value("EXPONENTIAL", ProfileKind::kExponential)
      .value("ROOT_EXPONENTIAL", ProfileKind::kRootExponential)
      .value("MATERN_3_2", ProfileKind::kMatern32)
      .value("MATERN_5_2", ProfileKind::kMatern52)
      .value("INVERSE_POWER", ProfileKind::kInversePower)
      .value("POWER", ProfileKind::kPower)
      .value("NEGATIVE_ROOT", ProfileKind::kNegativeRoot)
      .value("IS_ZERO", ProfileKind::kIsZero)
      .finalize();
  py::native_enum<BlockShape>(module, "BlockShape", "enum.Enum")
      .value("FULL", BlockShape::kFull)
      .value("UPPER", BlockShape::kUpper)
      .value("OFF_DIAGONAL", BlockShape::kOffDiagonal)
      .value("DIAGONAL", BlockShape::kDiagonal)
      .finalize();
}

}  // namespace

void bind_types(py::module_& module) {
  using py::literals::operator""_a;
  bind_enums(module);
  py::class_<Factor>(module, "Factor")
      .def(py::init(&create_factor), "metric"_a, "profile"_a, "scale"_a = 1.0, "exponent"_a = 1.0,
           "offset"_a = 0.0);
  py::class_<Kernel>(module, "Kernel",
                     "The sum over k of weights[k] times the product of factors[k].")
      .def(py::init(&create_kernel), "weights"_a, "factors"_a);
  py::class_<RowSet>(module, "RowSet")
      .def(py::init(&create_row_set), "arrays"_a, "categorical_column_count"_a = 0,
           "row_indices"_a = py::none(), "origin"_a = py::none());
  py::class_<BlockList>(module, "BlockList", "Blocks, given as one sequence per field.")
      .def(py::init(&create_block_list), "row_starts"_a, "row_stops"_a, "column_starts"_a,
           "column_stops"_a, "shapes"_a, "row_outputs"_a, "column_outputs"_a);
  py::class_<GramSource>(module, "GramSource")
      .def_static("from_kernels", &create_kernel_source, "rows"_a, "kernels"_a,
                  "centering_offsets"_a = py::none(), "max_metric_error"_a = 0.0,
                  "16-bit products are used where their RMS error is at most `max_metric_error`.")
      .def_static("from_table", &create_table_source, "table"_a, "centering_offsets"_a = py::none(),
                  "`table` is indexed [kernel, column, row].")
      .def_static(
          "from_callback", &create_callback_source, "evaluate_chunk"_a, "row_count"_a,
          "centering_offsets"_a = py::none(),
          "evaluate_chunk(row_start, row_stop, column_start, column_stop) is [column, row].");
  py::class_<ParallelOptions>(module, "ParallelOptions")
      .def(py::init(&create_parallel_options), "thread_count"_a, "report_progress"_a = py::none());
  py::class_<TileLoop>(module, "TileLoop")
      .def(py::init(&create_tile_loop), "sources"_a, "blocks"_a, "chunk_size"_a, "use_float32"_a,
           "parallel"_a, "part_index"_a = 0, "part_count"_a = 1);
}

}  // namespace mmdkit
