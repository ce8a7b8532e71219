// Kernels with one classic mistake each, to prove that the emulator catches it.
//
// `faulty_kernels NAME faulty` runs one with its mistake, and `faulty_kernels NAME sound` without.
// Each sound kernel reverses every group of 32 numbers, and the program checks that it did.
#include <cstdio>
#include <map>
#include <numeric>
#include <vector>

#include "cuda/pack.cuh"
#include "cuda/ptx.cuh"

namespace fastdiff::cuda {
namespace {

constexpr int kCount = 64;

struct Job {
  const float* in;
  float* out;
  bool faulty;
};

__global__ void missing_barrier(Job job) {
  shared<float>()[threadIdx.x] = job.in[threadIdx.x];
  if (!job.faulty) __syncthreads();
  job.out[threadIdx.x] = shared<float>()[threadIdx.x ^ 31];
}

// Only shows if a later warp overtakes an earlier one, which a fixed order would never let it.
__global__ void early_overwrite(Job job) {
  shared<float>()[threadIdx.x] = job.in[threadIdx.x];
  __syncthreads();
  if (threadIdx.x < 32) {
    job.out[threadIdx.x] = shared<float>()[threadIdx.x ^ 31];
    job.out[threadIdx.x + 32] = shared<float>()[(threadIdx.x + 32) ^ 31];
  }
  if (!job.faulty) __syncthreads();
  if (threadIdx.x >= 32) shared<float>()[threadIdx.x] = 0;
}

__global__ void divergent_barrier(Job job) {
  if (!job.faulty || threadIdx.x < 32) __syncthreads();
  job.out[threadIdx.x] = job.in[threadIdx.x ^ 31];
}

__global__ void uninitialized_shared(Job job) {
  if (!job.faulty) shared<float>()[threadIdx.x] = 0;
  job.out[threadIdx.x] = shared<float>()[threadIdx.x] + job.in[threadIdx.x ^ 31];
}

__global__ void global_overrun(Job job) {
  job.out[threadIdx.x + job.faulty] = job.in[threadIdx.x ^ 31];
}

__global__ void shared_overrun(Job job) {
  shared<float>()[threadIdx.x + job.faulty] = job.in[threadIdx.x ^ 31];
  job.out[threadIdx.x] = shared<float>()[threadIdx.x + job.faulty];
}

__global__ void partial_warp_shuffle(Job job) {
  if (job.faulty && threadIdx.x % 32 >= 20) return;
  job.out[threadIdx.x] = __shfl_xor_sync(0xffffffffu, job.in[threadIdx.x], 31);
}

__global__ void shuffle_beyond_mask(Job job) {
  const unsigned half = 0xffffu << (threadIdx.x & 16);
  job.out[threadIdx.x] = __shfl_xor_sync(job.faulty ? half : 0xffffffffu, job.in[threadIdx.x], 31);
}

__global__ void misaligned_load(Job job) {
  const unsigned source = threadIdx.x ^ 31, first = job.faulty ? lesser(source, 60) : source & ~3u;
  job.out[threadIdx.x] = Pack<float, 4>::from(job.in, first)[source - first];
}

__global__ void unawaited_copy(Job job) {
  if (threadIdx.x % 4 == 0) start_copy(shared<float>() + threadIdx.x, job.in + threadIdx.x);
  if (!job.faulty) await_copies();
  __syncthreads();
  job.out[threadIdx.x] = shared<float>()[threadIdx.x ^ 31];
}

__global__ void reverse(Job job) { job.out[threadIdx.x] = job.in[threadIdx.x ^ 31]; }

const std::map<std::string, void (*)(Job)> kKernels = {
    {"missing_barrier", missing_barrier},
    {"early_overwrite", early_overwrite},
    {"divergent_barrier", divergent_barrier},
    {"uninitialized_shared", uninitialized_shared},
    {"global_overrun", global_overrun},
    {"shared_overrun", shared_overrun},
    {"partial_warp_shuffle", partial_warp_shuffle},
    {"shuffle_beyond_mask", shuffle_beyond_mask},
    {"misaligned_load", misaligned_load},
    {"unawaited_copy", unawaited_copy},
    {"too_many_threads", reverse},
    {"too_much_shared", reverse},
    {"default_stream", reverse},
    {"default_device", reverse},
};

void attempt(const std::string& name, bool faulty) {
  const std::string mistake = faulty ? name : "";
  Launch launch{DType::kFloat32, 0, reinterpret_cast<void*>(emulator::kStream), emulator::kDevice};
  Shape shape{1, kCount, kCount * sizeof(float)};
  if (mistake == "too_many_threads") shape.threads = dim3(kCount, 17);
  if (mistake == "too_much_shared") shape.shared_bytes = (48 << 10) + 1;
  if (mistake == "default_stream") launch.stream = nullptr;
  const DeviceGuard guard(mistake == "default_device" ? 0 : launch.device);

  std::vector<float> in(kCount), out(kCount);
  std::iota(in.begin(), in.end(), 1);
  enqueue(name.c_str(), kKernels.at(name), shape, launch, Job{in.data(), out.data(), faulty});
  for (int i = 0; i < kCount; ++i) {
    if (out[i] != in[i ^ 31]) throw std::runtime_error("wrong result " + std::to_string(out[i]));
  }
}

}  // namespace
}  // namespace fastdiff::cuda

int main(int, char** arguments) {
  try {
    for (int launches = 0; launches < 20; ++launches) {
      fastdiff::cuda::attempt(arguments[1], arguments[2] == std::string("faulty"));
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
