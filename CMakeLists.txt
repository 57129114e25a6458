cmake_minimum_required(VERSION 3.30)
project(mmdkit LANGUAGES CXX)

# On macOS a second copy of the OpenMP runtime, such as PyTorch's, aborts the process.
string(COMPARE NOTEQUAL "${CMAKE_SYSTEM_NAME}" Darwin openmp_is_safe)
option(MMDKIT_OPENMP "Use OpenMP where the compiler has it" ${openmp_is_safe})
option(MMDKIT_WERROR "Treat compiler warnings as errors" OFF)
option(MMDKIT_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
set(MMDKIT_LEVELS "" CACHE STRING "Instruction sets to build; empty for all that the target has")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.15 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 3.1 CONFIG REQUIRED)
find_package(Threads REQUIRED)
if(MMDKIT_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
endif()

# Eigen comes from the cmeel-eigen wheel if that is installed, and from the system otherwise.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -m cmeel cmake
  OUTPUT_VARIABLE cmeel_prefix OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(Eigen3 3.4...5 CONFIG REQUIRED HINTS "${cmeel_prefix}")

if(NOT MMDKIT_LEVELS)
  include(CheckCXXSourceCompiles)
  check_cxx_source_compiles("
    #if !defined(__x86_64__) && !defined(_M_X64)
    #error
    #endif
    int main() {}" MMDKIT_X86_64)
  set(MMDKIT_LEVELS baseline)
  if(MMDKIT_X86_64)
    list(APPEND MMDKIT_LEVELS v3 v4)
  endif()
endif()

if(MSVC)
  set(flags_v3 /arch:AVX2)
  set(flags_v4 /arch:AVX512)
else()
  set(flags_v3 -mavx2 -mfma -mbmi -mbmi2 -mf16c -mlzcnt -mpopcnt)
  set(flags_v4 ${flags_v3} -mavx512f -mavx512dq -mavx512cd -mavx512bw -mavx512vl
               -mprefer-vector-width=512)
endif()

function(configure_target name)
  target_include_directories(${name} PRIVATE cpp)
  if(MSVC)
    # The core's nested lambdas need the conforming parser.
    target_compile_options(${name} PRIVATE /bigobj /permissive- /Zc:lambda /utf-8)
  else()
    # Eigen passes vector types as template arguments, which drops an attribute it does not need.
    target_compile_options(${name} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wno-ignored-attributes)
  endif()
  set_target_properties(${name} PROPERTIES COMPILE_WARNING_AS_ERROR ${MMDKIT_WERROR})
  if(MMDKIT_SANITIZE)
    set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=undefined)
    # Tracking scopes keeps the register loops' arrays in memory, which is 20 times slower again.
    target_compile_options(${name} PRIVATE ${sanitizers} -O1 -g1 -fno-omit-frame-pointer
                           -fno-sanitize-address-use-after-scope
                           -UNDEBUG -D_GLIBCXX_ASSERTIONS)
    target_link_options(${name} PRIVATE ${sanitizers})
  endif()
endfunction()

function(add_extension name)
  pybind11_add_module(${name} MODULE NO_EXTRAS ${ARGN})
  configure_target(${name})
  # Inline functions share names across instruction sets, so nothing else may be exported.
  if(APPLE)
    target_link_options(${name} PRIVATE "LINKER:-exported_symbol,_PyInit_${name}")
  elseif(UNIX)
    target_link_options(${name} PRIVATE
      "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cpp/bindings/exports.map")
  endif()
  install(TARGETS ${name} LIBRARY DESTINATION mmdkit/_native)
endfunction()

add_extension(_cpu cpp/bindings/cpu_module.cpp cpp/runtime/cpu.cpp)

# These two libraries are compiled once, without Eigen, and linked into every core module.
add_library(runtime STATIC
  cpp/runtime/cpu.cpp
  cpp/runtime/fork.cpp
  cpp/runtime/parallel.cpp
  cpp/runtime/thread_pool.cpp
  cpp/simd/buffer.cpp
  cpp/tiling/grid.cpp)
configure_target(runtime)
target_link_libraries(runtime PRIVATE Threads::Threads)
if(MMDKIT_OPENMP AND OpenMP_CXX_FOUND)
  target_link_libraries(runtime PRIVATE OpenMP::OpenMP_CXX)
endif()

add_library(bindings STATIC
  cpp/bindings/algorithms.cpp
  cpp/bindings/batched_tests.cpp
  cpp/bindings/core_module.cpp
  cpp/bindings/random.cpp
  cpp/bindings/reductions.cpp
  cpp/bindings/selection.cpp
  cpp/bindings/types.cpp
  cpp/bindings/validation.cpp
  cpp/bindings/xor_products.cpp)
target_link_libraries(bindings PRIVATE pybind11::module runtime)
# One translation unit, because each would compile pybind11's own functions again.
set_target_properties(bindings PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
if(NOT MSVC)
  target_compile_options(bindings PRIVATE $<$<CONFIG:Release>:-O2>)
endif()
configure_target(bindings)

foreach(isa IN LISTS MMDKIT_LEVELS)
  if(NOT isa MATCHES "^(baseline|v3|v4)$")
    message(FATAL_ERROR "MMDKIT_LEVELS holds '${isa}'; choose among baseline, v3 and v4")
  endif()
  set(module _core_${isa})
  add_extension(${module}
    cpp/algorithms/batched_tests.cpp
    cpp/algorithms/chebyshev_moments.cpp
    cpp/algorithms/column_features.cpp
    cpp/algorithms/dense_algebra.cpp
    cpp/algorithms/distance_covariance.cpp
    cpp/algorithms/packed_reference.cpp
    cpp/algorithms/permuted_products.cpp
    cpp/algorithms/row_operations.cpp
    cpp/algorithms/screening.cpp
    cpp/algorithms/selection.cpp
    cpp/algorithms/univariate.cpp
    cpp/bindings/entry_point.cpp
    cpp/kernels/evaluator.cpp
    cpp/random/assignments.cpp
    cpp/reductions/bin_sums.cpp
    cpp/reductions/block_values.cpp
    cpp/reductions/gradient.cpp
    cpp/reductions/matmul.cpp
    cpp/reductions/neighbors.cpp
    cpp/reductions/pair_accumulator.cpp
    cpp/reductions/quadratic_forms.cpp
    cpp/reductions/sums.cpp
    cpp/reductions/xor_products.cpp
    cpp/simd/vector_width.cpp
    cpp/tiling/integer_tiles.cpp
    cpp/tiling/rows.cpp
    cpp/tiling/sources.cpp)
  target_compile_options(${module} PRIVATE ${flags_${isa}})
  # EIGEN_FAST_MATH=0 makes the square root exact.
  target_compile_definitions(${module} PRIVATE
    MMDKIT_ENTRY_POINT=PyInit_${module} EIGEN_DONT_PARALLELIZE EIGEN_MPL2_ONLY EIGEN_FAST_MATH=0)
  target_precompile_headers(${module} PRIVATE <Eigen/Core> <memory> <span> <variant>)
  target_link_libraries(${module} PRIVATE bindings runtime Eigen3::Eigen)
endforeach()
# Python.h must precede the standard headers.
set_source_files_properties(cpp/bindings/entry_point.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # Interleaves the independent polynomials of a profile, which makes exp2 a quarter faster.
  # A precompiled header would restore the optimization flags that it was built with.
  set_source_files_properties(cpp/kernels/evaluator.cpp PROPERTIES
    COMPILE_OPTIONS -fschedule-insns SKIP_PRECOMPILE_HEADERS ON)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND TARGET _core_v4)
  # GCC 12 reports these inside its own AVX-512 headers; the other modules check the same sources.
  target_compile_options(_core_v4 PRIVATE -Wno-maybe-uninitialized -Wno-uninitialized)
endif()
