"""CUDA graphs. A GPU runs DenseNet's 2,000 small kernels faster than Python can start them."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor


class CudaGraphStep:
    """Calls a function of tensors on the GPU, and replays it while the shapes stay the same.

    It must be the same function each time, and must not branch on values. The next call overwrites
    its result. The function is not stored here, because a reference cycle with its owner would
    hold the graph's memory after a run.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = _capture_stream(device)
        self._shapes: list[torch.Size] = []
        self._inputs: list[Tensor] = []
        self._captured: tuple[torch.cuda.CUDAGraph, Tensor] | None = None

    def __call__(self, function: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
        shapes = [tensor.shape for tensor in arguments]
        if shapes != self._shapes:
            self._shapes = shapes
            self._captured = None
            self._inputs = [tensor.to(self._device, copy=True) for tensor in arguments]
            return self._warm_up(function)
        for static_input, tensor in zip(self._inputs, arguments, strict=True):
            static_input.copy_(tensor.pin_memory(), non_blocking=True)
        if not self._captured:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._captured = graph, function(*self._inputs)
        graph, result = self._captured
        graph.replay()
        return result

    def _warm_up(self, function: Callable[..., Tensor]) -> Tensor:
        """What libraries set up on first use must exist before the capture, on its stream."""
        main = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(main)
        with torch.cuda.stream(self._stream):
            result = function(*self._inputs)
        main.wait_stream(self._stream)
        return result


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """cuBLAS keeps a workspace for every stream, so a stream for each run would leak memory."""
    return torch.cuda.Stream(device)
