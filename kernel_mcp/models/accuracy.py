"""Judges a patched model's outputs against the error that the model's own precision already has."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from harness.model.errors import TaskError
from harness.model.frozen import Frozen
from kernel_mcp.drafting.importers.operators import tensors_in
from kernel_mcp.models.user_model import Arguments, UserModel, run

MOST_RATIO = 1.5
"""How many times the original's root-mean-square error a patched model's may be."""
_MOST_PEAK_RATIO = 4
_DRAWS = 2
_SEEDS = 4
_SEED_RATIO = 4
"""A model is random if another seed moves its outputs this many times as far as another run does."""
_CHUNK = 1 << 24


class OutputError(Frozen):
    """How far one output is from that of the model in a wider type. For whole numbers, any difference counts as 1."""

    rms: float
    peak: float


class Accuracy(Frozen):
    """The output on which a patched model does worst."""

    original: OutputError
    patched: OutputError
    is_fine: bool

    def __str__(self) -> str:
        if math.isinf(self.patched.peak):
            return "An output has another shape or type, or is NaN or infinite where the original is not."
        return (
            f"The outputs' error is {self.patched.rms:.2g} (at most {self.patched.peak:.2g}), where the model's own "
            f"precision gives {self.original.rms:.2g} (at most {self.original.peak:.2g})."
        )


class Examiner:
    """Holds inputs that no agent saw, with the unpatched model's answers to them in a wider type."""

    def __init__(self, user: UserModel) -> None:
        self._user, self.is_resampled = user, False
        if any(_is_random(user, arguments) for arguments in user.inputs):
            raise TaskError(
                "The model's outputs are random, which would hide a winner's errors. Turn its sampling or "
                "dropout off in get_model(), or check the patch yourself, with --no-proof."
            )
        self._inputs = [each for _ in range(_DRAWS) for each in self._unseen()]
        state = [each for each in user.model.state_dict().values() if torch.is_tensor(each)]
        floats = [each for each in (*state, *tensors_in(self._inputs)) if each.is_floating_point()]
        self.wide = torch.float32 if any(each.dtype.itemsize < 4 for each in floats) else torch.float64
        try:
            with user.running():
                wider = copy.deepcopy(user.model).to(self.wide)
                widened = pytree.tree_map_only(torch.Tensor, self._widened, self._inputs)
                self._wanted = [
                    [each.clone() for each in tensors_in(run(wider, arguments))] for arguments in widened
                ]
        except TaskError as error:
            raise TaskError(
                f"The proof compares with the model in {self.wide}, in which it does not run. {error} "
                "Check the patch yourself, with --no-proof."
            ) from error
        if not all(self._wanted):
            raise TaskError(
                "The model returns no tensor to compare. Wrap it in a module that returns its results."
            )
        self._types: list[Any] = []
        self._original = self._errors()
        if any(math.isinf(each.peak) for each in self._original):
            raise TaskError(
                f"Unpatched, the model has NaN or infinity in its outputs where it has none in {self.wide}, so "
                "there is no error to compare with. Give it weights and inputs that it copes with."
            )

    def _widened(self, tensor: Any) -> Any:
        return tensor.to(self.wide if tensor.is_floating_point() else tensor.dtype, copy=True)

    def _unseen(self) -> list[Arguments]:
        """Draw the inputs anew. A tensor that `get_inputs` always gives the same is resampled, unless it is a mask."""
        torch.seed()
        leaves, structure = pytree.tree_flatten(self._user.draw_inputs())
        for place, (new, old) in enumerate(zip(leaves, pytree.tree_leaves(self._user.inputs), strict=False)):
            if torch.is_tensor(new) and torch.equal(new, old) and len(new.unique()) > 2:
                picks = torch.randint(new.numel(), new.shape, device=new.device)
                leaves[place], self.is_resampled = new.clone().copy_(new.reshape(-1)[picks]), True
        return list(pytree.tree_unflatten(leaves, structure))

    def _errors(self) -> list[OutputError]:
        found = []
        for arguments, wanted in zip(self._inputs, self._wanted, strict=True):
            with self._user.running():
                got = tensors_in(
                    run(self._user.model, pytree.tree_map_only(torch.Tensor, torch.clone, arguments))
                )
            found += [_distance(*pair) for pair in zip(got, wanted, strict=True)]
            self._types += [each.dtype for each in got][: sum(map(len, self._wanted)) - len(self._types)]
        return found

    def judge(self) -> Accuracy:
        """Run the model as it now is."""
        wanted = [each for own in self._wanted for each in own]
        rows = zip(self._original, self._errors(), map(_slack, wanted, self._types), strict=True)
        scored = [
            (
                max(
                    new.rms / (MOST_RATIO * old.rms + room.rms),
                    new.peak / (_MOST_PEAK_RATIO * old.peak + room.peak),
                ),
                old,
                new,
            )
            for old, new, room in rows
        ]
        used, original, patched = max(scored, key=lambda row: row[0])
        return Accuracy(original=original, patched=patched, is_fine=used <= 1)


def _is_random(user: UserModel, arguments: Arguments) -> bool:
    """Return whether the outputs follow the seed. Those of sums in no fixed order differ too, but under one seed."""

    def outputs(seed: int) -> list[Any]:
        torch.manual_seed(seed)
        with user.running():
            return tensors_in(run(user.model, pytree.tree_map_only(torch.Tensor, torch.clone, arguments)))

    first = [each.clone() for each in outputs(0)]

    def change(seed: int) -> float:
        return max((each.rms for each in map(_distance, outputs(seed), first)), default=0)

    least = change(1) and min(map(change, range(2, 2 + _SEEDS)))
    return least > 0 and least > _SEED_RATIO * max(change(0) for _ in range(_SEEDS))


def _slack(wanted: Any, dtype: Any) -> OutputError:
    """Return what an output may be off by even if the original happens to be exact, which few elements make likely."""
    count = max(wanted.numel(), 1)
    if not dtype.is_floating_point:
        return OutputError(rms=math.sqrt(1 / count) if count > 100 else 1e-300, peak=1)
    scale = (
        float(wanted.reshape(-1)[:_CHUNK].double().nan_to_num(0, 0, 0).square().sum() / min(count, _CHUNK))
        ** 0.5
    )
    step = max(torch.finfo(dtype).eps * scale, 1e-300)
    return OutputError(rms=step * min(1, 4 / math.sqrt(count)), peak=step)


def _distance(got: Any, wanted: Any) -> OutputError:
    if got.shape != wanted.shape:
        return OutputError(rms=math.inf, peak=math.inf)
    squares, peak = 0.0, 0.0
    pairs: Sequence[Any] = [
        *zip(got.reshape(-1).split(_CHUNK), wanted.reshape(-1).split(_CHUNK), strict=True)
    ]
    for ours, theirs in pairs if got.numel() else ():
        # Where the right answer overflows the output's type, infinity is right.
        is_same = (
            (ours == theirs)
            | (ours.isnan() & theirs.isnan())
            | (ours.isinf() & (ours == theirs.to(ours.dtype)))
        )
        apart = (
            (ours.double() - theirs.double()).abs()
            if got.is_floating_point()
            else torch.ones_like(ours).double()
        )
        errors = apart.nan_to_num(math.inf, math.inf).masked_fill(is_same, 0)
        squares, peak = squares + float(errors.square().sum()), max(peak, float(errors.max()))
    return OutputError(rms=math.sqrt(squares / max(got.numel(), 1)), peak=peak)
