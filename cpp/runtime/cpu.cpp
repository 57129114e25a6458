#include "runtime/cpu.hpp"

#include <array>
#include <cstdint>
#include <initializer_list>

#if defined(_M_X64)
#include <intrin.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#endif

namespace mmdkit {

#if defined(_M_X64) || defined(__x86_64__)
namespace {

enum Register { eax, ebx, ecx, edx };

std::array<unsigned, 4> read_cpuid(unsigned leaf, int subleaf = 0) {
  std::array<unsigned, 4> registers{};
#if defined(_M_X64)
  __cpuidex(reinterpret_cast<int*>(registers.data()), static_cast<int>(leaf), subleaf);
#else
  __cpuid_count(leaf, subleaf, registers[eax], registers[ebx], registers[ecx], registers[edx]);
#endif
  return registers;
}

// The mask of the registers that the operating system saves on a context switch.
unsigned read_saved_registers() {
#if defined(_M_X64)
  return static_cast<unsigned>(_xgetbv(0));
#else
  unsigned low = 0, high = 0;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
#endif
}

bool has_bits(unsigned flags, std::initializer_list<int> bits) {
  for (const int bit : bits) {
    if (((flags >> bit) & 1U) == 0) return false;
  }
  return true;
}

bool supports_v3() {
  // SSE3, SSSE3, FMA, CMPXCHG16B, SSE4.1, SSE4.2, MOVBE, POPCNT, XSAVE, OSXSAVE, AVX, F16C
  return read_cpuid(0)[eax] >= 7 &&
         has_bits(read_cpuid(1)[ecx], {0, 9, 12, 13, 19, 20, 22, 23, 26, 27, 28, 29}) &&
         has_bits(read_cpuid(7)[ebx], {3, 5, 8}) &&        // BMI1, AVX2, BMI2
         has_bits(read_cpuid(0x80000001)[ecx], {0, 5}) &&  // LAHF, LZCNT
         has_bits(read_saved_registers(), {1, 2});
}

bool supports_v4() {
  // AVX-512 F, DQ, CD, BW, VL
  return supports_v3() && has_bits(read_cpuid(7)[ebx], {16, 17, 28, 30, 31}) &&
         has_bits(read_saved_registers(), {5, 6, 7});
}

}  // namespace

std::vector<std::string> list_supported_isas() {
  std::vector<std::string> isas{"baseline"};
  if (supports_v3()) isas.emplace_back("v3");
  if (supports_v4()) isas.emplace_back("v4");
  return isas;
}

bool supports_vnni(int vector_bits) {
  if (vector_bits == 512) return has_bits(read_cpuid(7)[ecx], {11});       // AVX512-VNNI
  return read_cpuid(7)[eax] >= 1 && has_bits(read_cpuid(7, 1)[eax], {4});  // AVX-VNNI
}
#else
std::vector<std::string> list_supported_isas() { return {"baseline"}; }
bool supports_vnni(int) { return false; }
#endif

}  // namespace mmdkit
