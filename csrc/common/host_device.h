// Marks a formula that the CPU and the CUDA kernels share.
#pragma once

#ifdef __CUDACC__
#define FASTDIFF_HOST_DEVICE __host__ __device__
#else
#define FASTDIFF_HOST_DEVICE
#endif
