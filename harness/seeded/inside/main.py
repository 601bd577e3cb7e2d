"""Answers a worker's calls, one at a time, until the worker goes away."""

import contextlib
import gc
import os
import pkgutil
import socket
import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any

from harness.backends.sharing import NoRoom
from harness.model.errors import HarnessError, MachineError, TaskError
from harness.seeded.messages import MOST_BLOCKS, Answered, Place, WorkshopCall, replaced
from harness.task.tensors import import_torch


def _answer(torch: Any, workshop: Any, mapper: Any, request: WorkshopCall, descriptors: list[int]) -> Any:
    with contextlib.ExitStack() as mappings, torch.no_grad():
        blocks = [
            mappings.enter_context(mapper(torch, workshop.device, descriptor, size))
            for descriptor, size in zip(descriptors, request.block_sizes, strict=True)
        ]

        def opened(place: Place) -> Any:
            data = blocks[place.block][place.offset : place.offset + place.nbytes]
            return data.view(getattr(torch, place.dtype))

        return getattr(workshop, request.method)(**replaced(request.arguments, Place, opened))


def _failure(torch: Any, error: Exception) -> tuple[str, type[Exception]]:
    if isinstance(error, HarnessError):
        return str(error), TaskError if isinstance(error, TaskError) else MachineError
    if isinstance(error, torch.cuda.OutOfMemoryError):
        return "The GPU ran out of memory. Stop other programs on it, or use smaller cases.", NoRoom
    traceback.print_exception(error)
    return f"The reference's process failed ({type(error).__name__}: {str(error)[:300]}).", MachineError


def _tidy(torch: Any, device: str) -> tuple[int, bool]:
    """Give the GPU's memory back. Return how much the call took, and whether it left the GPU unusable."""
    if device == "cpu" or not torch.cuda.is_initialized():
        return 0, False
    try:
        torch.cuda.synchronize(device)
        peak = torch.cuda.max_memory_reserved(device)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    except RuntimeError:
        return 0, True
    return peak, False


def serve(channel: socket.socket, device: str, mapper_name: str) -> None:
    connection = Connection(os.dup(channel.fileno()))
    try:
        torch = import_torch()
        if device != "cpu" and not torch.backends.cuda.is_built():
            raise TaskError(
                f"PyTorch {torch.__version__} is built without CUDA, and the reference runs on the GPU. "
                "Install a CUDA build."
            )
    except TaskError as error:
        connection.send(Answered(str(error), TaskError))
        channel.recv(1)
        return
    from harness.seeded.inside.workshop import Workshop

    workshop, mapper = Workshop(device), pkgutil.resolve_name(mapper_name)
    connection.send(Answered())
    while True:
        _, descriptors, _, _ = socket.recv_fds(channel, 1, MOST_BLOCKS)
        request, kind = connection.recv(), None
        try:
            value = _answer(torch, workshop, mapper, request, descriptors)
        except Exception as error:
            value, kind = _failure(torch, error)
        for descriptor in descriptors:
            os.close(descriptor)
        if kind:
            gc.collect()  # A traceback's frames may still hold tensors.
        connection.send(Answered(value, kind, *_tidy(torch, device)))


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2], sys.argv[3])
    os._exit(0)
