// The vector type that every CPU loop is written against.
//
// The files that include this header are compiled once per instruction set, each time into the
// namespace FASTDIFF_ISA so that the linker cannot mix the copies.
#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <type_traits>

#include "cpu/args.h"
#include "cpu/bfloat16.h"

namespace fastdiff::cpu::FASTDIFF_ISA {

FASTDIFF_FOR_EACH_CPU_KERNEL(FASTDIFF_DECLARE_KERNEL)

constexpr int kVectorBytes = FASTDIFF_VECTOR_BYTES;
constexpr int kVectorRegisters = FASTDIFF_VECTOR_REGISTERS;
constexpr int kCacheLine = 64;

// The accumulator of a storage type.
template <class T>
struct Accumulator {
  using type = T;
};
template <>
struct Accumulator<BFloat16> {
  using type = float;
};
template <class T>
using Acc = typename Accumulator<T>::type;
// Whether T is converted on its way to and from the registers.
template <class T>
constexpr bool kNarrow = !std::is_same_v<T, Acc<T>>;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(Acc<T>);

template <class A, int Lanes>
struct Vector {
  typedef A type __attribute__((vector_size(Lanes * sizeof(A))));
  typedef A unaligned __attribute__((vector_size(Lanes * sizeof(A)), aligned(sizeof(A))));
};
template <class A>
struct Vector<A, 1> {
  using type = A;
  using unaligned = A;
};
template <class T, int Lanes = kLanes<T>>
using Vec = typename Vector<Acc<T>, Lanes>::type;

template <int Lanes, class T>
inline Vec<T, Lanes> load(const T* source) {
  if constexpr (!kNarrow<T>) {
    Vec<T, Lanes> value;
    std::memcpy(&value, source, sizeof value);
    return value;
  } else if constexpr (Lanes == 1) {
    return *source;
  } else {
    const auto halves = load<Lanes>(&source->bits);
    return same_bits<Vec<T, Lanes>>(__builtin_convertvector(halves, Vec<uint32_t, Lanes>) << 16);
  }
}

template <class T, class V>
inline void store(T* target, V value) {
  constexpr int kCount = sizeof(V) / sizeof(Acc<T>);
  if constexpr (!kNarrow<T>) {
    // After a memcpy, which may write anything, the caller would reload its pointers and sizes.
    *reinterpret_cast<typename Vector<T, kCount>::unaligned*>(target) = value;
  } else if constexpr (kCount == 1) {
    *target = value;
  } else {
    const auto words = rounded_to_bfloat16<Vec<uint32_t, kCount>>(value);
    store(&target->bits, __builtin_convertvector(words, Vec<uint16_t, kCount>));
  }
}

template <class T>
inline T* row_of(const Matrix& matrix, int64_t row) {
  return static_cast<T*>(matrix.data) + row * matrix.stride;
}

template <class A, int Lanes>
inline A sum_of_lanes(Vec<A, Lanes> vector) {
  if constexpr (Lanes == 1) {
    return vector;
  } else {
    Vec<A, Lanes / 2> halves[2];
    std::memcpy(halves, &vector, sizeof vector);
    return sum_of_lanes<A, Lanes / 2>(halves[0] + halves[1]);
  }
}

template <int N>
struct Constant {
  static constexpr int value = N;
};

// Calls body(i, Constant<lanes>{}) on the widest vectors that cover i to size. On short rows this
// is several times faster than a compiler's loop, whose remainder is scalar.
template <class T, int Lanes = kLanes<T>, class Body>
inline __attribute__((always_inline)) void for_each_vector(int64_t i, int64_t size, Body body) {
  if constexpr (Lanes == kLanes<T>) {
    for (; i + Lanes <= size; i += Lanes) body(i, Constant<Lanes>{});
  } else if (i + Lanes <= size) {
    body(i, Constant<Lanes>{});
    i += Lanes;
  }
  if constexpr (Lanes > 1) {
    if (i < size) for_each_vector<T, Lanes / 2>(i, size, body);
  }
}

// target[i] = formula(sources[i]...), where the target may be one of the sources.
template <class T, class Formula, class... Sources>
inline __attribute__((always_inline)) void assign(T* target, int64_t size, Formula formula,
                                                  const Sources*... sources) {
  for_each_vector<T>(0, size, [&](int64_t i, auto lanes) {
    store(target + i, formula(load<decltype(lanes)::value>(sources + i)...));
  });
}

// The sum of formula(sources[i]...).
template <class T, class Formula, class... Sources>
inline __attribute__((always_inline)) Acc<T> sum_of(int64_t size, Formula formula,
                                                    const Sources*... sources) {
  constexpr int L = kLanes<T>;
  Vec<T> whole{};
  Acc<T> rest = 0;
  for_each_vector<T>(0, size, [&](int64_t i, auto lanes) {
    constexpr int kCount = decltype(lanes)::value;
    if constexpr (kCount == L) {
      whole += formula(load<L>(sources + i)...);
    } else {
      rest += sum_of_lanes<Acc<T>, kCount>(formula(load<kCount>(sources + i)...));
    }
  });
  return sum_of_lanes<Acc<T>, L>(whole) + rest;
}

template <class T, class U>
inline Acc<T> dot(const T* left, const U* right, int64_t size) {
  return sum_of<T>(size, [](auto a, auto b) { return a * b; }, left, right);
}

template <class T>
inline Acc<T> l1_norm(const T* row, int64_t width) {
  return sum_of<T>(width, [](auto x) { return x < 0 ? -x : x; }, row);
}

// target += scale * source
template <class T, class U>
inline void add_scaled(T* target, Acc<T> scale, const U* source, int64_t size) {
  assign(target, size, [scale](auto t, auto s) { return t + scale * s; }, target, source);
}

// exp(x) for x <= 0, to about one ulp, and 0 where that is not a normal number. A NaN is passed on.
template <int Lanes>
inline Vec<float, Lanes> exp_of_negative(Vec<float, Lanes> x) {
  using V = Vec<float, Lanes>;
  // x = n log 2 + r. Adding 1.5 * 2^23 rounds n, and leaves it in the last bits.
  constexpr float kRounder = 12582912, kLog2High = 0.693359375f, kLog2Low = -2.12194440e-4f;
  const V shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
  const V r = x - n * kLog2High - n * kLog2Low;
  V series = V{} + 1.f / 5040;
  for (const float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) {
    series = series * r + term;
  }
  const V power = same_bits<V>((same_bits<Vec<uint32_t, Lanes>>(shifted) + 127) << 23);
  return x < -87.f ? V{} : series * power;
}

// The second-level cache can wait for several times more lines at once than the innermost.
constexpr int kSecondLevel = 2, kInnermost = 3;

// Always inlined: on its own it has no effect that a compiler can see, and the call would be
// dropped.
template <int Cache = kSecondLevel>
inline __attribute__((always_inline)) void prefetch(const void* start, int64_t bytes) {
  const char* address = static_cast<const char*>(start);
  for (int64_t i = 0; i < bytes; i += kCacheLine) __builtin_prefetch(address + i, 0, Cache);
}

// Defines run() as kernel<T> for the launch's storage type. The binding admits no float16.
#define FASTDIFF_DEFINE_KERNEL(Args, kernel)                                     \
  void run(const Args& args, const Launch& launch) {                             \
    if (launch.dtype == DType::kFloat32) return kernel<float>(args, launch);     \
    if (launch.dtype == DType::kBFloat16) return kernel<BFloat16>(args, launch); \
    kernel<double>(args, launch);                                                \
  }

// The same for a kernel that never gets 16-bit node arrays.
#define FASTDIFF_DEFINE_WIDE_KERNEL(Args, kernel)                                     \
  void run(const Args& args, const Launch& launch) {                                  \
    (launch.dtype == DType::kFloat32 ? kernel<float> : kernel<double>)(args, launch); \
  }

// Calls body(Constant<count>{}) for a run-time count from 1 to Max.
template <int Max, class Body>
inline __attribute__((always_inline)) void with_count(int64_t count, Body body) {
  if constexpr (Max > 1) {
    if (count < Max) return with_count<Max - 1>(count, body);
  }
  body(Constant<Max>{});
}

constexpr int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t larger(int64_t a, int64_t b) { return a < b ? b : a; }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace fastdiff::cpu::FASTDIFF_ISA
