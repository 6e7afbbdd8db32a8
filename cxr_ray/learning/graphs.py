"""CUDA graphs. A GPU runs DenseNet's 2,000 small kernels faster than Python can start them."""

from collections.abc import Callable

import torch
from torch import Tensor


class Replayed:
    """Calls a function of tensors on the GPU. From the second call with some shapes, by replay.

    It must be the same function each time, and not branch on values. The next call overwrites its
    result. It is not kept here: a cycle with its owner would hold the graph's memory after a run.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._shapes: list[torch.Size] = []
        self._inputs: list[Tensor] = []
        self._recorded: tuple[torch.cuda.CUDAGraph, Tensor] | None = None

    def __call__(self, function: Callable[..., Tensor], *given: Tensor) -> Tensor:
        if (shapes := [tensor.shape for tensor in given]) != self._shapes:
            self._shapes, self._recorded = shapes, None
            self._inputs = [tensor.to(self._device, copy=True) for tensor in given]
            return self._aside(function)
        for slot, tensor in zip(self._inputs, given, strict=True):
            slot.copy_(tensor.pin_memory(), non_blocking=True)
        if not self._recorded:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._recorded = graph, function(*self._inputs)
        graph, result = self._recorded
        graph.replay()
        return result

    def _aside(self, function: Callable[..., Tensor]) -> Tensor:
        """What libraries set up on first use must exist before the recording, on its stream."""
        main = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(main)
        with torch.cuda.stream(self._stream):
            result = function(*self._inputs)
        main.wait_stream(self._stream)
        return result
