#pragma once

#include <string>
#include <vector>

namespace mmdkit {

// The instruction sets that this CPU and operating system support, slowest first.
std::vector<std::string> list_supported_isas();

// Whether a CPU that supports vectors of 256 or 512 bits has the vpdpwssd instruction for them.
bool supports_vnni(int vector_bits);

}  // namespace mmdkit
