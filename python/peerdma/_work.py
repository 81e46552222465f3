# SPDX-License-Identifier: MIT
"""The work of a loop as CUDA graphs: captured from a PyTorch function, or the program's own."""

from __future__ import annotations

import contextlib
import errno
import importlib
import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ._buffer import locate
from ._errors import Unsupported
from ._frame import Frame
from ._layout import Layout


class Work(NamedTuple):
    graphs: tuple[tuple[int, int, int], ...]  # each with the address of its input and its result
    result: Layout | None
    kept: object  # all that those numbers refer to


def _graph_handle(graph: Any) -> int:
    if hasattr(graph, "raw_cuda_graph"):
        try:
            return int(graph.raw_cuda_graph())
        except RuntimeError:
            raise ValueError("capture the graph as torch.cuda.CUDAGraph(keep_graph=True)") from None
    handle = getattr(graph, "graph", graph)
    if not isinstance(handle, int) or handle <= 0:
        raise TypeError(
            f"a loop needs a function, or a CUDA graph of PyTorch's or CuPy's; not {graph!r}"
        )
    return handle


def from_graph(graph: object, input: Any, output: Any, frame: Layout) -> Work:
    handle = _graph_handle(graph)
    if input is None:
        raise TypeError("a graph needs input=, the array that it reads; each frame is copied there")
    source, *kept = locate(input)
    result, result_owner = (None, None) if output is None else locate(output)
    if not source.typestr or (result and not result.typestr):
        raise ValueError("a graph's input and output must be CUDA arrays")
    wanted = Layout.dense(source.shape, input.dtype)
    if wanted.size != frame.size or wanted.element != frame.element:
        raise ValueError(
            f"the input is {wanted.size} bytes of {wanted.element.dtype}, and a frame {frame.size} "
            f"of {frame.element.dtype}; give an input that matches"
        )
    layout = Layout.dense(result.shape, output.dtype) if result else None
    return Work(
        ((handle, source.address, result.address if result else 0),),
        layout,
        (graph, kept, result_owner),
    )


@contextlib.contextmanager
def _undoing_changes(torch: Any) -> Iterator[None]:
    """Put back every tensor that the operations inside find there and change in place."""
    dispatch = importlib.import_module("torch.utils._python_dispatch")
    leaves = importlib.import_module("torch.utils._pytree").tree_leaves
    made: set[int] = set()
    originals: list[tuple[Any, Any]] = []

    def tensors(values: object) -> list[Any]:
        return [each for each in leaves(values) if isinstance(each, torch.Tensor) and each.is_cuda]

    def run(_: object, operation: Any, types: object, args: Any = (), kwargs: Any = None) -> object:
        schema, kwargs = operation._schema, kwargs or {}
        given = {**dict(zip((each.name for each in schema.arguments), args)), **kwargs}
        changed = [given.get(each.name) for each in schema.arguments if each.is_write]
        for tensor in tensors(changed):
            if tensor.untyped_storage().data_ptr() not in made:
                originals.append((tensor.detach(), tensor.detach().clone()))
        result = operation(*args, **kwargs)
        old = {tensor.untyped_storage().data_ptr() for tensor in tensors(given)}
        made.update({tensor.untyped_storage().data_ptr() for tensor in tensors(result)} - old)
        return result

    # torch.compile would refuse to compile under a mode that wanted to see inside.
    members = {"__torch_dispatch__": run, "ignore_compile_internals": classmethod(lambda _: True)}
    try:
        with type("Undo", (dispatch.TorchDispatchMode,), members)():
            yield
    finally:
        for tensor, original in reversed(originals):
            tensor.copy_(original)


def _warm_up(torch: Any, function: Callable[[Any], Any], like: Any) -> None:
    """Libraries such as cuFFT prepare themselves at their first call, which no capture can hold."""
    zeros = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=like.device)
    zeros.zero_()
    before = torch.cuda.get_rng_state()
    with _undoing_changes(torch):
        function(zeros)
    if not torch.equal(before, torch.cuda.get_rng_state()):
        raise ValueError(
            "the function draws random numbers, which would be the same for every frame; call "
            "eval() on a model that has dropout"
        )


def _capture(
    torch: Any, function: Callable[[Any], Any], tensor: Any, pool: object
) -> tuple[Any, Any]:
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    graph.capture_begin(pool, capture_error_mode="thread_local")
    try:
        result = function(tensor)
        if result is not None and not (getattr(result, "is_cuda", False) and result.numel()):
            raise TypeError(
                f"the function must give one CUDA tensor that is not empty, or None; not "
                f"{type(result).__name__}. Join several with torch.cat() or torch.stack()"
            )
        result = None if result is None else result.resolve_conj().resolve_neg().contiguous()
    except BaseException as error:
        with contextlib.suppress(RuntimeError):
            graph.capture_end()
        if isinstance(error, RuntimeError) and "captur" in str(error):
            raise ValueError(
                "the function cannot be captured in a CUDA graph. It must not wait for the GPU, as "
                "item(), cpu(), nonzero() and a branch on a tensor do, nor copy from the CPU"
            ) from error
        raise
    graph.capture_end()
    return graph, result


def from_function(function: Callable[[Any], Any], slots: Sequence[Frame], warm_up: bool) -> Work:
    try:
        torch = importlib.import_module("torch")
        if "keep_graph" not in inspect.signature(torch.cuda.CUDAGraph.__new__).parameters:
            raise ImportError
    except ImportError:
        raise Unsupported(
            errno.EOPNOTSUPP,
            "a function needs PyTorch 2.8 or later; install it, or give a CUDA graph",
        ) from None

    tensors = [torch.from_dlpack(slot) for slot in slots]
    # Libraries keep scratch memory for each stream, so this takes one that few programs use.
    side = torch.cuda.Stream(tensors[0].device, priority=-1)
    side.wait_stream(torch.cuda.current_stream(side.device))
    with (
        torch.cuda.device(side.device),
        torch.cuda.stream(side),
        torch.no_grad(),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "The CUDA Graph is empty")
        if warm_up:
            _warm_up(torch, function, tensors[0])
        pool = torch.cuda.graph_pool_handle()
        captured = [_capture(torch, function, tensor, pool) for tensor in tensors]
    side.synchronize()

    layouts = [None if out is None else Layout.dense(out.shape, out.dtype) for _, out in captured]
    if any(layout != layouts[0] for layout in layouts):
        raise ValueError("the function must give the same shape and type at every call")
    graphs = tuple(
        (graph.raw_cuda_graph(), 0, 0 if out is None else out.data_ptr()) for graph, out in captured
    )
    return Work(graphs, layouts[0], (function, tensors, captured))
