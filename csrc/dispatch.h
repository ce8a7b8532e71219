// The back ends in this build, and the choice among them.
#pragma once

#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "cpu/args.h"

#define FASTDIFF_DECLARE_BACKEND(name)                  \
  namespace fastdiff::name {                            \
  FASTDIFF_FOR_EACH_CPU_KERNEL(FASTDIFF_DECLARE_KERNEL) \
  }

FASTDIFF_DECLARE_BACKEND(cpu::portable)
FASTDIFF_DECLARE_BACKEND(cpu::avx2)
FASTDIFF_DECLARE_BACKEND(cpu::avx512)
FASTDIFF_DECLARE_BACKEND(cpu::neon)

namespace fastdiff::cuda {
FASTDIFF_FOR_EACH_KERNEL(FASTDIFF_DECLARE_KERNEL)
}

namespace fastdiff {

// The instruction sets that are built in and that this processor runs, the fastest first.
inline const std::vector<std::string>& instruction_sets() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> found;
#ifdef FASTDIFF_WITH_avx2
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (avx2 && __builtin_cpu_supports("avx512f")) found.push_back("avx512");
    if (avx2) found.push_back("avx2");
#endif
#ifdef FASTDIFF_WITH_neon
    found.push_back("neon");
#endif
    found.push_back("portable");
    return found;
  }();
  return names;
}

#define FASTDIFF_OR_IS(Other) || std::is_same_v<Args, Other>
template <class Args>
constexpr bool kOnCuda = false FASTDIFF_FOR_EACH_KERNEL(FASTDIFF_OR_IS);
template <class Args>
constexpr bool kWideOnly =
    std::is_same_v<Args, FluxArgs> ||
    std::is_same_v<Args, FluxBackwardArgs> FASTDIFF_FOR_EACH_WIDE_CPU_KERNEL(FASTDIFF_OR_IS);

template <class Args>
void dispatch(const std::string& backend, const Args& args, const Launch& launch) {
#ifdef FASTDIFF_WITH_cuda
  if constexpr (kOnCuda<Args>) {
    if (backend == "cuda") return cuda::run(args, launch);
  }
#endif
  if (launch.dtype == DType::kFloat16 || (launch.dtype == DType::kBFloat16 && kWideOnly<Args>)) {
    throw std::invalid_argument("this CPU kernel does not read that 16-bit type");
  }
#ifdef FASTDIFF_WITH_avx2
  if (backend == "avx512") return cpu::avx512::run(args, launch);
  if (backend == "avx2") return cpu::avx2::run(args, launch);
#endif
#ifdef FASTDIFF_WITH_neon
  if (backend == "neon") return cpu::neon::run(args, launch);
#endif
#ifdef FASTDIFF_WITH_portable
  if (backend == "portable") return cpu::portable::run(args, launch);
#endif
  throw std::invalid_argument("this build has no back end " + backend);
}

}  // namespace fastdiff
