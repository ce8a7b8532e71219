# Builds csrc/cuda as host C++ against shim/: as a copy of the extension, and around faulty kernels.
cmake_minimum_required(VERSION 3.24)
project(fastdiff_emulator LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

set(csrc ${CMAKE_CURRENT_SOURCE_DIR}/../../csrc)
file(GLOB shim CONFIGURE_DEPENDS shim/*.cpp)
file(GLOB kernels CONFIGURE_DEPENDS ${csrc}/cuda/*.cu)
include_directories(shim ${csrc})
add_compile_options(-O1 -Wall -Wextra -Wno-unknown-pragmas -fno-strict-aliasing -U_FORTIFY_SOURCE)
# The shim handles what -fsanitize=alignment finds, so that needs no library.
set_source_files_properties(${kernels} faulty_kernels.cu PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS -fsanitize=alignment,null)

pybind11_add_module(_C NO_EXTRAS
  ${csrc}/module.cpp ${csrc}/cpu/memory.cpp ${csrc}/cpu/structure.cpp ${kernels} ${shim})
target_compile_definitions(_C PRIVATE FASTDIFF_WITH_cuda "FASTDIFF_CUDA_BUILD=\"emulator\"")

add_executable(faulty_kernels faulty_kernels.cu ${shim})
target_compile_options(faulty_kernels PRIVATE -g1 -fsanitize=address)
target_link_options(faulty_kernels PRIVATE -fsanitize=address)
