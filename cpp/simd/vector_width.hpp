#pragma once

namespace mmdkit {

// The register width of this module's instruction set.
int get_vector_bits();

}  // namespace mmdkit
