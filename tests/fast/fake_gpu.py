"""Stand-ins for a GPU, which show on any machine what code would do on one."""

from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from unittest.mock import patch

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rgbdet.ops import dispatch

aten = torch.ops.aten
_LAUNCH_NOTHING = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten._unsafe_view}


class Launches(TorchDispatchMode):
    """Counts the operations that give a device work. A few of them, such as sorts, are several kernels."""

    def __init__(self):
        super().__init__()
        self.counts, self.from_host = Counter(), []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        # Inference mode hands over whole composite operations.
        with self:
            if (
                function.namespace == "aten"
                and (result := function.decompose(*args, **kwargs)) is not NotImplemented
            ):
                return result
        if function.overloadpacket is aten.lift_fresh and args[0].ndim:
            self.from_host.append(args[0])
        if not (
            function.is_view or function.namespace == "prim" or function.overloadpacket in _LAUNCH_NOTHING
        ):
            self.counts[function.overloadpacket.__name__] += 1
        return function(*args, **kwargs)


def _fused_convolution(x, weight, bias, stride, padding, dilation, groups, shortcut=None):
    result = aten.convolution(x, weight, bias, stride, padding, dilation, False, (0, 0), groups)
    assert shortcut is None or (result.shape, result.dtype) == (shortcut.shape, shortcut.dtype)
    return result


def _no_fallback(name, device, cause):
    raise AssertionError(f"{name}: {cause}")


@contextmanager
def shapes_only(launches, on_launch=lambda *_: None):
    """Tensors have a device and no values, so that reading one, or a shape that depends on one, fails.

    Ops take their GPU kernels, whose launches are counted and not run.
    """
    from triton.runtime.jit import KernelInterface

    def launch(kernel, *arguments, **options):
        assert len({each.device for each in arguments if isinstance(each, torch.Tensor)}) == 1
        launches.counts[f"triton {kernel.fn.__name__}"] += 1
        on_launch(kernel, arguments, options)

    with ExitStack() as stack:
        for context in (
            patch.object(dispatch, "backend_for", lambda device: "gpu"),
            patch.object(dispatch, "check_kernel", lambda *_: False),
            patch.object(dispatch, "_disable_kernel", _no_fallback),
            patch.object(KernelInterface, "__getitem__", lambda kernel, grid: partial(launch, kernel)),
            patch("torch.cuda.device_of", nullcontext),
            patch("torch.cuda.get_device_capability", lambda *_: (9, 0)),
            patch("torch.cuda.is_bf16_supported", lambda *_, **__: True),
            patch("torch.cuda.amp.common.amp_definitely_not_available", lambda: False),
            patch("torch.cudnn_convolution_relu", _fused_convolution),
            patch(
                "torch.cudnn_convolution_add_relu",
                lambda x, w, z, _, *rest: _fused_convolution(x, w, *rest, z),
            ),
            # The call before a capture leaves this table on the device.
            patch(
                "rgbdet.ops.deformable.gpu._on_device",
                lambda _, to: torch.empty(1, dtype=torch.int32, device=to),
            ),
            FakeTensorMode(),
        ):
            stack.enter_context(context)
        yield


def to_fake(given, device):
    """Within `shapes_only`: nested tensors, or a model in place, on the device and without their values."""

    def like(tensor):
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)

    if not isinstance(given, nn.Module):
        return tree_map_only(torch.Tensor, like, given)
    for module in given.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            setattr(module, name, nn.Parameter(like(parameter), parameter.requires_grad))
        for name, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, name, like(buffer))
    assert all(isinstance(parameter, FakeTensor) for parameter in given.parameters())
    return given


class TapeRecorder(TorchDispatchMode):
    """A `GraphRecorder` for the CPU. It repeats operations on the same memory, with no Python.

    It needs the ops' definitions, since it cannot see a kernel. Capturing leaves the `state` tensors alone.
    """

    def __init__(self, state=list):
        super().__init__()
        self.state = state

    def exclusive(self):
        return nullcontext()

    def has_room(self):
        return True

    def capture(self, work):
        self.tape = tape = []
        before = [(tensor, tensor.clone()) for tensor in self.state()]
        with torch.random.fork_rng([]), self:
            result = work()
        for tensor, value in before:
            tensor.data.copy_(value)

        @torch.inference_mode()
        def replay():
            for function, args, kwargs, old in tape:
                for slot, new in zip(tree_leaves(old), tree_leaves(function(*args, **kwargs)), strict=True):
                    if isinstance(slot, torch.Tensor) and slot.data_ptr() != new.data_ptr():
                        slot.copy_(new)

        return replay, result

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if torch.Tag.inplace_view not in function.tags:
            # Aliases keep the shapes that the tensors have now.
            call = tree_map_only(torch.Tensor, aten.alias, (args, kwargs or {}, result))
            self.tape.append((function, *call))
        return result
