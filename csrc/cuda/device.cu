// Whether a device can run this build.
#include "cuda/launch.cuh"

namespace fastdiff::cuda {
namespace {

__global__ void probe() {}

}  // namespace

std::string obstacle(int device) {
  try {
    const DeviceGuard guard(device);
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, probe), "kernel loading");
    return "";
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

}  // namespace fastdiff::cuda
