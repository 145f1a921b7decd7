"""Fulgur trains in a process that has imported torch, and Python's torch works there as it did before.

Each test runs this file as such a host: the words after its name are what the host does, in order.
"""

import ctypes
import sys
import unittest

from support import BIN, InScratchFolder


def use_torch():
    """Whatever of Python's torch goes through a part of LibTorch that Fulgur also reaches into."""
    import torch
    from torch._subclasses import FakeTensorMode
    from torch.utils._python_dispatch import TorchDispatchMode

    seen = []

    class Mode(TorchDispatchMode):
        def __torch_dispatch__(self, op, _types, args=(), kwargs=None):
            seen.append(("mode", str(op)))
            return op(*args, **(kwargs or {}))

    class Subclass(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        @classmethod
        def __torch_dispatch__(cls, op, _types, args=(), kwargs=None):
            seen.append(("subclass", str(op)))
            return torch.ones(1)

    x = torch.arange(6.0).view(3, 2).requires_grad_()
    subclass = torch.Tensor._make_subclass(Subclass, torch.ones(1))
    with Mode():
        torch.neg(x)
    torch.neg(subclass)
    with FakeTensorMode():
        seen.append((torch.empty(2**40, 1) + torch.empty(2)).shape)
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach() * 0, lambda packed: packed):
        seen.append(torch.autograd.grad(x.sin().sum(), x)[0].tolist())
    assert seen == [("mode", "aten.neg.default"), ("subclass", "aten.neg.default"), (2**40, 2), [[1, 1]] * 3], seen
    normed = torch.batch_norm(x, None, None, None, None, True, 0.1, 1e-5, False)
    assert normed.equal(torch.native_batch_norm(x, None, None, None, None, True, 0.1, 1e-5)[0])


def host(steps):
    guest = None
    for step in steps:
        if step == "torch":
            use_torch()
            continue
        guest = guest or ctypes.CDLL(BIN / "libpython_guest.so")
        guest.passes.restype = ctypes.c_bool
        assert guest.passes(f"Guest.{step}".encode()), step


class PythonHost(InScratchFolder):
    def run_host(self, *steps):
        self.run_program(sys.executable, "-W", "ignore", __file__, "host", *steps)

    def test_capture_and_recompute_work_after_the_import(self):
        self.run_host("torch", "Captures", "Recomputes", "torch")

    def test_they_work_before_the_import_and_again_after_it(self):
        self.run_host("Captures", "Recomputes", "torch", "Captures", "Recomputes", "torch")

    def test_sharding_works_after_the_import(self):
        self.run_host("torch", "Shards", "torch")


if __name__ == "__main__":
    host(sys.argv[2:]) if sys.argv[1:2] == ["host"] else unittest.main()
