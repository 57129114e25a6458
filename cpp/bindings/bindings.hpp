// Each function registers one group of types or functions with the module.
#pragma once

#include <pybind11/pybind11.h>

namespace mmdkit {

void bind_types(pybind11::module_& module);
void bind_reductions(pybind11::module_& module);
void bind_algorithms(pybind11::module_& module);
void bind_batched_tests(pybind11::module_& module);
void bind_xor_products(pybind11::module_& module);
void bind_selection(pybind11::module_& module);
void bind_random(pybind11::module_& module);

}  // namespace mmdkit
