// A warp's 16 x 16 by 16 x 8 product. As in hardware, products are exact and sums are cut off.
#include <array>

#include "cuda/ptx.cuh"

namespace emulator {
namespace {

const auto kHalves = [] {
  std::array<float, 1 << 16> values{};
  for (size_t bits = 0; bits < values.size(); ++bits) {
    values[bits] = float(__builtin_bit_cast(_Float16, uint16_t(bits)));
  }
  return values;
}();

float towards_zero(double value) {
  constexpr uint64_t kDropped = (uint64_t(1) << 29) - 1;
  return float(__builtin_bit_cast(double, __builtin_bit_cast(uint64_t, value) & ~kDropped));
}

}  // namespace

void multiply(void* const* operands) {
  double a[16][16], b[16][8];
  const auto of = [&](int lane) -> const Operands& {
    return *static_cast<Operands*>(operands[lane]);
  };
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const auto half = [i](uint32_t pair) { return kHalves[uint16_t(pair >> i % 2 * 16)]; };
      const int g = lane / 4, k = i / 2 * 8 + lane % 4 * 2 + i % 2;
      a[g][k] = half(of(lane).a[i / 2 * 2]), a[g + 8][k] = half(of(lane).a[i / 2 * 2 + 1]);
      b[k][g] = half(of(lane).b[i / 2]);
    }
  }
  for (int row = 0; row < 16; ++row) {
    double sums[8] = {};
    for (int k = 0; k < 16; ++k) {
      for (int column = 0; column < 8; ++column) sums[column] += a[row][k] * b[k][column];
    }
    for (int column = 0; column < 8; ++column) {
      float& c = of(row % 8 * 4 + column / 2).c[row / 8 * 2 + column % 2];
      c = towards_zero(c + sums[column]);
    }
  }
}

}  // namespace emulator
