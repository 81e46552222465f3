# SPDX-License-Identifier: MIT
"""The work of a loop as CUDA graphs. _torch.py captures them from a function."""

from __future__ import annotations

from typing import Any, NamedTuple

from ._buffer import locate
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
