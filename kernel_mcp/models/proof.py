"""Tries each winner in the whole model, and keeps those that leave it right and make it faster."""

import contextlib
import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch

from harness.model.device import GPU_MARGIN
from harness.model.errors import TaskError
from harness.model.frozen import Frozen
from harness.model.ratio import Ratio
from harness.referee import combined_ratio
from kernel_mcp.models.accuracy import Accuracy, Examiner
from kernel_mcp.models.user_model import UserModel, run
from kernel_mcp.text import one_line, speedup

_ROUNDS = 20
_ROUND_S = 0.05
Side = tuple[contextlib.AbstractContextManager[object], Callable[[], object]]
"""What to have in place, and what to call."""


class Pairing(Frozen):
    """Two forms of the model, timed in turn. A time is the mean call over the sets of inputs."""

    before_ms: float
    after_ms: float
    speedup: Ratio


class WinnerTrial(Frozen):
    """One winner, added to those that were kept before it."""

    reason: str = ""
    """Why it is left out."""
    pairing: Pairing | None = None


class Proof(Frozen):
    """The trials, and the patched model as a whole. The rest is None if no winner was kept."""

    device: str
    wide_type: str
    is_resampled: bool
    trials: dict[str, WinnerTrial]
    accuracy: Accuracy | None = None
    eager: Pairing | None = None
    compiled: Pairing | None = None
    compile_remark: str = ""
    """What went wrong under torch.compile, or what the user should know of it."""

    @property
    def kept(self) -> list[str]:
        return [name for name, trial in self.trials.items() if not trial.reason]


class Prover:
    """Works on one model, and one package with all the winners in it."""

    def __init__(self, user: UserModel, package: Any, tell: Callable[[str], None]) -> None:
        self._user, self._package, self._tell = user, package, tell
        with user.alone():
            self._examiner = Examiner(user)

    def prove(self, *, with_compile: bool) -> Proof:
        examiner, trials, kept = self._examiner, {}, list[str]()
        for name in self._package.PIECES:
            self._tell(f"Trying {name} in the model.")
            trials[name] = trial = self._try(name, kept)
            kept += [] if trial.reason else [name]
        proof = Proof(
            device=self._user.device_name,
            wide_type=str(examiner.wide).removeprefix("torch."),
            is_resampled=examiner.is_resampled,
            trials=trials,
        )
        if not kept:
            return proof
        with self._patch(kept), self._user.alone():
            accuracy = examiner.judge()
        # Measured again, since a trial's figure was chosen for being good.
        eager = self._pair((self._patch([]), self._call), (self._patch(kept), self._call))
        if eager.speedup.low <= 1 or not accuracy.is_fine:
            reason = _no_gain(eager) if accuracy.is_fine else str(accuracy)
            again = {
                n: WinnerTrial(reason=f"With all the winners in: {reason}", pairing=trials[n].pairing)
                for n in kept
            }
            return proof.model_copy(update={"trials": trials | again})
        found = {"accuracy": accuracy, "eager": eager} | (self._compiled(kept) if with_compile else {})
        return proof.model_copy(update=found)

    def _patch(self, names: Sequence[str]) -> Any:
        """Return a patch that is in place only inside `with`."""
        return self._package.ModelPatch(self._user.model, self._package.PIECES, names)

    def _call(self) -> None:
        for arguments in self._user.inputs:
            run(self._user.model, arguments)

    def _try(self, name: str, kept: Sequence[str]) -> WinnerTrial:
        try:
            patch = self._patch([*kept, name])
            with self._user.alone(), patch, _Calls(name) as calls:
                accuracy = self._examiner.judge()
        except (TaskError, ValueError) as error:
            return WinnerTrial(reason=f"It fails in the model. {error}")
        if not calls.count:
            return WinnerTrial(
                reason="It never ran: the model's calls lie outside its domain. Scan the model again."
            )
        if not accuracy.is_fine:
            return WinnerTrial(reason=f"It harms the model's output. {accuracy}")
        pairing = self._pair((self._patch(kept), self._call), (patch, self._call))
        return WinnerTrial(reason="" if pairing.speedup.low > 1 else _no_gain(pairing), pairing=pairing)

    def _pair(self, *sides: Side) -> Pairing:
        user, times = self._user, list[list[float]]([[], []])

        def seconds(side: int, calls: int) -> float:
            with sides[side][0], user.running():
                return user.seconds(sides[side][1], calls)

        for side in (0, 1):
            seconds(side, 2)  # It may compile for minutes, so it does not wait for its turn.
        with user.alone():
            calls = max(2, math.ceil(_ROUND_S / seconds(0, 2)))
            for number in range(_ROUNDS):
                for side in (0, 1) if number % 2 else (1, 0):
                    times[side].append(seconds(side, calls))
        before, after = (1e3 * statistics.geometric_mean(own) / len(user.inputs) for own in times)
        logs = [math.log(first / second) for first, second in zip(*times, strict=True)]
        return Pairing(before_ms=before, after_ms=after, speedup=combined_ratio([(1, logs)]))

    def _compiled(self, kept: Sequence[str]) -> dict[str, Any]:
        self._tell("Compiling the model, unpatched and patched. That may take minutes.")
        model, inputs = self._user.model, self._user.inputs
        # Two functions, so that each has compiled code of its own.
        plain = torch.compile(lambda arguments: run(model, arguments), dynamic=False)
        patched = torch.compile(lambda arguments: run(model, arguments), dynamic=False)
        try:
            pairing = self._pair(
                (self._patch([]), lambda: [plain(arguments) is None for arguments in inputs]),
                (self._patch(kept), lambda: [patched(arguments) is None for arguments in inputs]),
            )
        except TaskError as error:
            return {"compile_remark": f"torch.compile failed. {one_line(str(error))[:400]}"}
        is_slower = pairing.speedup.high < 1 / GPU_MARGIN
        remark = "Under torch.compile the patch makes the model slower, so use one or the other." * is_slower
        return {"compiled": pairing, "compile_remark": remark}


class _Calls(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Counts the calls of one winner's operator."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name, self.count = f"kernel_mcp.{name}", 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += isinstance(func, torch._ops.OpOverload) and str(func).startswith(self._name)
        return func(*args, **(kwargs or {}))


def _no_gain(pairing: Pairing) -> str:
    effect = "makes the whole model slower" if pairing.speedup.high < 1 else "makes the whole model no faster"
    return f"It {effect}: {speedup(**pairing.speedup.model_dump())}."
