#include "simd/vector_width.hpp"

#include "simd/vector.hpp"

namespace mmdkit {

int get_vector_bits() { return 32 * Vec<float>::kLanes; }

}  // namespace mmdkit
