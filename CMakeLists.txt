cmake_minimum_required(VERSION 3.24)
project(fastdiff LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

include(cmake/module.cmake)

# The threads are those of the OpenMP runtime that torch has loaded. On Linux the soname finds it.
# macOS must not load a second runtime, so there the symbols stay undefined until import.
if(APPLE)
  set(openmp_flags -Xpreprocessor -fopenmp)
else()
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  separate_arguments(openmp_flags NATIVE_COMMAND "${OpenMP_CXX_FLAGS}")
  target_link_libraries(_C PRIVATE OpenMP::OpenMP_CXX)
endif()

set(cpu_kernels
  activation blocks copy_runs dense edge_attention embed equations flux pass pooling program rows spmm
  summarize sweep tile)
list(TRANSFORM cpu_kernels REPLACE "(.+)" "csrc/cpu/\\1.cpp")

# Compiles the CPU kernels for one instruction set. Further arguments are compiler flags.
function(add_instruction_set name vector_bytes vector_registers)
  add_library(cpu_${name} OBJECT ${cpu_kernels})
  target_include_directories(cpu_${name} PRIVATE csrc)
  target_compile_definitions(cpu_${name} PRIVATE FASTDIFF_ISA=${name}
    FASTDIFF_VECTOR_BYTES=${vector_bytes} FASTDIFF_VECTOR_REGISTERS=${vector_registers})
  target_compile_options(cpu_${name} PRIVATE
    -Wall -Wextra -ffp-contract=fast -fno-math-errno -fno-trapping-math ${openmp_flags} ${ARGN})
  target_link_libraries(_C PRIVATE cpu_${name})
  target_compile_definitions(_C PRIVATE FASTDIFF_WITH_${name})
endfunction()

add_instruction_set(portable 16 16)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 32 16 -mavx2 -mfma -mtune=skylake)
  add_instruction_set(avx512 64 32 -mavx512f -mfma -mtune=skylake)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon 16 32)
endif()

include(cmake/cuda.cmake)
