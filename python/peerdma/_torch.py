# SPDX-License-Identifier: MIT
"""Capturing a PyTorch function as a loop's work, and refusing what a graph would get wrong."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import importlib
import inspect
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ._errors import Error, Unsupported
from ._frame import Frame
from ._layout import Layout
from ._work import Work

Function = Callable[[Any], Any]

_RANDOM = (
    "the function draws random numbers, which would be the same for every frame; call eval() on a "
    "model that has dropout"
)
# These are tagged as random for a dropout that is usually off.
_MAYBE_RANDOM = ("attention", "rnn", "lstm", "gru")


class _Memory:
    """All that a loop's graphs refer to."""

    def __init__(self, *objects: object) -> None:
        self.objects = list(objects)


# Each with its GPU and the loop that uses it.
_cuda_streams: list[tuple[Any, Any, weakref.ref[_Memory]]] = []
_cuda_streams_lock = threading.Lock()


def _own_cuda_stream(torch: Any, device: Any, user: _Memory) -> Any:
    """cuBLAS keeps scratch memory for each stream, and PyTorch's own streams are shared."""
    with _cuda_streams_lock:
        for index, (stream, its_device, its_user) in enumerate(_cuda_streams):
            if its_device == device and its_user() is None:
                _cuda_streams[index] = stream, device, weakref.ref(user)
                return stream

        # This call makes the GPU's context current.
        torch.cuda.current_stream(device).query()
        handle, non_blocking = ctypes.c_void_p(), 1
        result = ctypes.CDLL("libcuda.so.1").cuStreamCreate(ctypes.byref(handle), non_blocking)
        if result:
            raise Error(errno.EREMOTEIO, f"cannot make a CUDA stream: CUDA reports error {result}")
        stream = torch.cuda.ExternalStream(handle.value, device)
        _cuda_streams.append((stream, device, weakref.ref(user)))
        return stream


class _Call:
    """Watches the operations of one call of the function. It cannot see into torch.compile."""

    def __init__(self, torch: Any, note: Callable[[str, Any, bool], None]) -> None:
        """`note` gets each operation's name, each tensor from outside, and whether it changes."""
        self._torch, self._note = torch, note
        self._leaves = importlib.import_module("torch.utils._pytree").tree_leaves
        self.made: set[int] = set()
        self.is_random = False

    def _tensors(self, values: object) -> list[Any]:
        found = [each for each in self._leaves(values) if isinstance(each, self._torch.Tensor)]
        return [each for each in found if each.layout == self._torch.strided and each.numel()]

    def _run(self, operation: Any, types: object, args: Any = (), kwargs: Any = None) -> object:
        name, arguments, kwargs = operation.name(), operation._schema.arguments, kwargs or {}
        given = {**dict(zip((each.name for each in arguments), args)), **kwargs}
        for each in arguments:
            # Batch normalization does not declare that it changes its statistics.
            changes = each.is_write or (each.name.startswith("running_") and given.get("training"))
            for tensor in self._tensors(given.get(each.name)):
                if _address(tensor) not in self.made:
                    self._note(name, tensor, bool(changes))
        if self._torch.Tag.nondeterministic_seeded in operation.tags:
            self.is_random |= not any(word in name for word in _MAYBE_RANDOM)

        result = operation(*args, **kwargs)
        # torch.tensor() makes its result before any operation sees it.
        old = set() if "lift_fresh" in name else set(map(_address, self._tensors(given)))
        self.made |= set(map(_address, self._tensors(result))) - old
        return result

    def __call__(self, function: Function, tensor: Any) -> Any:
        base = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode
        members = {
            "__torch_dispatch__": lambda _, *args, **kwargs: self._run(*args, **kwargs),
            # torch.compile would refuse to compile under a mode that wanted to see inside.
            "ignore_compile_internals": classmethod(lambda _: True),
        }
        try:
            with type("Watch", (base,), members)():
                result = function(tensor)
        finally:
            # The class lives until a collection, and must not keep the loop's memory that long.
            del self._note
        if self.is_random:
            raise ValueError(_RANDOM)
        return result


def _address(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _warm_up(torch: Any, function: Function, like: Any) -> None:
    """Libraries such as cuFFT prepare themselves at their first call, which no capture can hold."""
    originals: list[tuple[Any, Any]] = []

    def note(_: str, tensor: Any, changes: bool) -> None:
        if changes:
            originals.append((tensor.detach(), tensor.detach().clone()))

    zeros = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=like.device)
    before = torch.cuda.get_rng_state()
    try:
        _Call(torch, note)(function, zeros.zero_())
    except RuntimeError as error:
        raise ValueError(
            "the function failed in its warm-up, on a frame of zeros. If that is the cause, call "
            "it once yourself and give warm_up=False"
        ) from error
    finally:
        for tensor, original in reversed(originals):
            tensor.copy_(original)
    if not torch.equal(before, torch.cuda.get_rng_state()):
        raise ValueError(_RANDOM)


def _call_in_capture(
    torch: Any, function: Function, tensor: Any, memory: _Memory, made: set[int]
) -> Any:
    """`made` has the addresses of what earlier captures have made."""

    def note(name: str, used: Any, changes: bool) -> None:
        if used.is_cuda and _address(used) in made:
            raise ValueError(
                f"in {name}, the function reads a tensor that its last call made, which a graph "
                "cannot follow; make such state beforehand, and change it in place, as by copy_()"
            )
        if changes and not used.is_cuda:
            raise ValueError(
                f"in {name}, the function changes a CPU tensor; keep its state on the GPU"
            )
        memory.objects.append(used.untyped_storage())

    call = _Call(torch, note)
    result = call(function, tensor)
    made |= call.made
    if result is not None and not (getattr(result, "is_cuda", False) and result.numel()):
        raise TypeError(
            f"the function must give one CUDA tensor that is not empty, or None; not "
            f"{type(result).__name__}. Join several with torch.cat() or torch.stack()"
        )
    return None if result is None else result.resolve_conj().resolve_neg().contiguous()


@contextlib.contextmanager
def _capturing(torch: Any, pool: object) -> Iterator[Any]:
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    graph.capture_begin(pool, capture_error_mode="relaxed")
    try:
        yield graph
    except BaseException as error:
        with contextlib.suppress(RuntimeError):
            graph.capture_end()
        if isinstance(error, RuntimeError) and "captur" in str(error).lower():
            raise ValueError(
                "the function cannot be captured in a CUDA graph; see the error above. It must not "
                "wait for the GPU, as item(), cpu() and a branch on a tensor do, copy from the "
                "CPU, or run graphs of its own"
            ) from error
        raise
    graph.capture_end()


@contextlib.contextmanager
def _surroundings(torch: Any, side: Any, memory: _Memory) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for context in (torch.cuda.stream(side), torch.no_grad(), warnings.catch_warnings()):
            stack.enter_context(context)
        warnings.filterwarnings("ignore", "The CUDA Graph is empty")
        # Autocast would keep its first copy of the weights for good.
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        # CuPy's kernels belong in the graph too, and their memory must stay theirs.
        cupy = sys.modules.get("cupy")
        if cupy:
            pool = cupy.cuda.MemoryPool()
            memory.objects.append(pool)
            warnings.filterwarnings(
                "ignore", category=DeprecationWarning, message=".*ExternalStream"
            )
            stack.enter_context(cupy.cuda.ExternalStream(side.cuda_stream))
            stack.enter_context(cupy.cuda.using_allocator(pool.malloc))
        yield


def _import_torch() -> Any:
    with contextlib.suppress(ImportError):
        torch = importlib.import_module("torch")
        if "keep_graph" in inspect.signature(torch.cuda.CUDAGraph.__new__).parameters:
            return torch
    raise Unsupported(
        errno.EOPNOTSUPP, "a function needs PyTorch 2.8 or later; install it, or give a CUDA graph"
    )


def from_function(function: Function, slots: Sequence[Frame], warm_up: bool) -> Work:
    torch = _import_torch()
    tensors = [slot.tensor() for slot in slots]
    memory = _Memory(function, tensors)
    captured: list[tuple[Any, Any]] = []
    made: set[int] = set()
    with torch.cuda.device(tensors[0].device):
        side = _own_cuda_stream(torch, tensors[0].device, memory)
        side.wait_stream(torch.cuda.current_stream())
        try:
            with _surroundings(torch, side, memory):
                if warm_up:
                    _warm_up(torch, function, tensors[0])
                pool = torch.cuda.graph_pool_handle()
                # It takes two calls to see state that goes from one to the next.
                for tensor in tensors * (2 if len(tensors) == 1 else 1):
                    with _capturing(torch, pool) as graph:
                        result = _call_in_capture(torch, function, tensor, memory, made)
                    captured.append((graph, result))
        finally:
            side.synchronize()
    memory.objects.append(captured)

    layouts = [None if out is None else Layout.dense(out.shape, out.dtype) for _, out in captured]
    if any(layout != layouts[0] for layout in layouts):
        raise ValueError("the function must give the same shape and type at every call")
    graphs = [
        (graph.raw_cuda_graph(), 0, 0 if out is None else out.data_ptr()) for graph, out in captured
    ]
    return Work(tuple(graphs[: len(tensors)]), layouts[0], memory)
