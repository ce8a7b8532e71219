// A kernel's call from Python.
#pragma once

#include "casters.h"
#include "dispatch.h"

namespace fastdiff::binding {

using Object = py::handle;

template <class Args>
void launch(const Target& target, const Args& args) {
  py::gil_scoped_release release;
  dispatch(std::get<0>(target), args, settings(target));
}

}  // namespace fastdiff::binding
