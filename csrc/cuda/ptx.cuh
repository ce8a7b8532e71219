// The instructions that CUDA C++ has no spelling for. They need sm_80, and trap before it.
#pragma once

#include <cstdint>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define FASTDIFF_PTX(...) __trap()
#else
#define FASTDIFF_PTX(...) asm __VA_ARGS__
#endif

namespace fastdiff::cuda {

// c += a b on the tensor cores, by a whole warp, for a of 16 x 16 and b of 16 x 8 in pairs of
// float16. Lane 4 g + t has rows g and g + 8 of c and, in turns, of a; column g of b; and columns 2
// t and 2 t + 1 of c.
__device__ __forceinline__ void warp_multiply(float (&c)[4], const uint32_t (&a)[4],
                                              const uint32_t (&b)[2]) {
  FASTDIFF_PTX(
      ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
       " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(c[0]),
       "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]),
       "r"(b[1])));
}

// Starts to move 16 aligned bytes from global to shared memory.
__device__ __forceinline__ void start_copy(void* target, const void* source) {
  FASTDIFF_PTX(volatile("cp.async.cg.shared.global [%0], [%1], 16;" : : "r"(
                            unsigned(__cvta_generic_to_shared(target))),
                        "l"(source) : "memory"));
}

// Waits for the copies that this thread has started.
__device__ __forceinline__ void await_copies() {
  FASTDIFF_PTX(volatile("cp.async.wait_all;" : : : "memory"));
}

}  // namespace fastdiff::cuda
