# task: cubic
# unusual: Captures a CUDA graph for each size, and replays it on a copy of the input.

import functools

import torch


def cubic(x: torch.Tensor) -> torch.Tensor:
    return ((0.25 * x + 0.5) * x - 2) * x + 1


@functools.cache
def captured(n: int) -> tuple[torch.cuda.CUDAGraph, torch.Tensor, torch.Tensor]:
    graph, argument = torch.cuda.CUDAGraph(), torch.zeros(n, device="cuda")
    cubic(argument)
    with torch.cuda.graph(graph):
        result = cubic(argument)
    return graph, argument, result


def run(x: torch.Tensor, y: torch.Tensor, n: int) -> None:
    graph, argument, result = captured(n)
    argument.copy_(x)
    graph.replay()
    y.copy_(result)
