// bfloat16 as a storage type: the upper half of a float's bits.
#pragma once

#include <cstdint>
#include <cstring>

namespace fastdiff::cpu::FASTDIFF_ISA {

template <class To, class From>
inline To same_bits(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  std::memcpy(&result, &value, sizeof result);
  return result;
}

// The bfloat16 nearest to each float, ties to even, in the low bits. Words has 32 bits per float.
template <class Words, class Floats>
inline Words rounded_to_bfloat16(Floats value) {
  constexpr uint32_t kNan = 0x7fc0;  // rounding a NaN's bits could carry into the sign
  const Words bits = same_bits<Words>(value);
  return value == value ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : Words{} + kNan;
}

struct BFloat16 {
  BFloat16(float value) : bits(uint16_t(rounded_to_bfloat16<uint32_t>(value))) {}
  operator float() const { return same_bits<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

}  // namespace fastdiff::cpu::FASTDIFF_ISA
