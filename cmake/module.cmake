# The target _C before it has any kernels: the bindings, and the host code that they call.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

cmake_path(SET csrc NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../csrc)
set(host_sources module.cpp cpu/locality.cpp cpu/memory.cpp cpu/structure.cpp)
list(TRANSFORM host_sources PREPEND ${csrc}/)
pybind11_add_module(_C NO_EXTRAS ${host_sources})
target_include_directories(_C PRIVATE ${csrc})
