"""Differentiable graph ops, on native kernels wherever there are any."""

from fastdiff.ops._advective_series import advective_series
from fastdiff.ops._advective_solve import advective_solve
from fastdiff.ops._dmp import dmp
from fastdiff.ops._linear_attention import linear_attention
from fastdiff.ops._polynomial import polynomial
from fastdiff.ops._spmm import spmm

__all__ = ["advective_series", "advective_solve", "dmp", "linear_attention", "polynomial", "spmm"]
