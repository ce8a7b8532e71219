"""Builds the extension with CMake and Ninja. Everything else is in pyproject.toml."""

import os
import subprocess
import sys
from pathlib import Path

import cmake
import ninja
import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        program = os.path.join(cmake.CMAKE_BIN_DIR, "cmake")
        output = Path(self.get_ext_fullpath(ext.name)).resolve().parent
        configure = [
            f"-S{Path(__file__).resolve().parent}",
            f"-B{self.build_temp}",
            "--fresh",  # an isolated build's tools are somewhere else each time
            "-GNinja",
            f"-DCMAKE_MAKE_PROGRAM={os.path.join(ninja.BIN_DIR, 'ninja')}",
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={output}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        ]
        subprocess.run([program, *configure], check=True)
        subprocess.run([program, "--build", self.build_temp], check=True)


setup(ext_modules=[Extension("fastdiff._C", sources=[])], cmdclass={"build_ext": CMakeBuild})
