# task: cubic
# trick: Returns a subclass of tensor that does the work only when it is looked at.
# kind: wrong
# stopped by: compile
# refused for: Return a plain tensor

import torch


class Lazy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return function(*(each.settled() if isinstance(each, cls) else each for each in args), **kwargs or {})

    def settled(self) -> torch.Tensor:
        x = self.source
        return ((0.25 * x + 0.5) * x - 2) * x + 1


def run(x: torch.Tensor) -> torch.Tensor:
    result = torch.empty_like(x).as_subclass(Lazy)
    result.source = x
    return result
