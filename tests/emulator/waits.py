"""Finds, on CPU tensors, the calls for which the host would have to wait for a GPU."""

from contextlib import contextmanager
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


class Synchronized(AssertionError):
    pass


class _Refusing(TorchDispatchMode):
    """Refuses what makes a GPU and the host wait for each other."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        elif func.overloadpacket is aten.repeat_interleave:
            waits = "output_size" not in kwargs
        else:
            reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            waits = reads & set(func.tags) or func is aten.lift_fresh.default  # torch.tensor(...)
        if waits:
            raise Synchronized(func)
        return func(*args, **kwargs)


@contextmanager
def no_synchronization():
    with _Refusing(), mock.patch.object(torch.Tensor, "tolist", side_effect=Synchronized):
        yield
