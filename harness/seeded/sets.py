"""A task's value sets, as seeds and as the device arrays that they stand for."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from pydantic import ValidationError

from harness.backends.interface import Device
from harness.backends.sharing import Bundle, DeviceArray, Role, SharedBlock
from harness.model.buffers import Buffer, ValueSet
from harness.model.errors import TaskError
from harness.model.frozen import Frozen
from harness.seeded.keeper import keeper_for
from harness.seeded.messages import held_as
from harness.task import Case, Task
from harness.task.value_sets import damaged_values

if TYPE_CHECKING:
    from harness.model.dtypes import Array

DECOY_ELEMENTS = 1 << 21
"""A decoy whose elements are independent is no longer than this. The jail repeats it to fill its buffer."""
_INDEPENDENT = ("normal", "normal_or_minus_inf", "uniform", "integers", "zeros", "constant")
_QUICK_BYTES = 256 << 20


class Seed(Frozen):
    """All that is stored of a value set. Neither number can be worked out from another set's."""

    inputs: int
    statics: int


class SeededSets:
    """The value sets of a task whose reference runs on the device. Nothing is drawn until it is needed."""

    def __init__(self, device: Device, task: Task) -> None:
        self.keeper, self._task = keeper_for(device), task
        self._seeds: dict[str, Seed] = {}
        self._statics_seed = secrets.randbits(128)

    def draw(self, case: Case) -> ValueSet:
        """Return a new set. All that this object draws have the same static inputs."""
        return self._of(case, Seed(inputs=secrets.randbits(128), statics=self._statics_seed))

    def statics(self, case: Case) -> dict[str, Array]:
        return self._drawn(case, "statics", self._statics_seed).arrays

    def decoys(self, case: Case) -> dict[str, Array]:
        """Return values for the inputs that are not static, which tell nothing of the real ones."""
        buffers = [
            each.model_copy(update={"shape": (min(each.count, DECOY_ELEMENTS),)})
            if case.values[each.name].kind in _INDEPENDENT
            else each
            for each in _inputs(case, "inputs")
        ]
        return self._drawn(case, "inputs", secrets.randbits(128), buffers).arrays

    def answer(self, case: Case, values: ValueSet, *, rounded: bool = False) -> dict[str, Array]:
        """Return another run of the reference. With `rounded`, float32 inputs have 10 mantissa bits."""
        return self._answers(case, dict(values.inputs), secrets.token_hex(), rounded).arrays

    def answer_ahead(self, sets: Iterable[ValueSet]) -> None:
        """Make the answers that some trials will need, while no buffer or candidate takes the reference's room."""
        for values in reversed(dict.fromkeys(sets)):
            self.keeper.hold(values.expected.values())

    def peak_bytes(self, case: Case) -> int:
        """Return the device memory that the last answer for this case took, with its inputs."""
        held = sum(held_as(each).nbytes if each.is_written else 0 for each in case.buffers)
        held += sum(each.nbytes for each in case.buffers if each.is_read)
        return held + self.keeper.peaks.get(f"{self._group(case)}/answers", 0)

    def require_redrawable(self, values: ValueSet) -> None:
        """Raise TaskError if `generate` gives other inputs for the same seed. Large weights are not made twice."""
        for bundle in {cast("DeviceArray", each).bundle for each in values.inputs.values()}:
            if self._task.has_generate and (bundle.role == "inputs" or bundle.nbytes <= _QUICK_BYTES):
                self.keeper.fetch(bundle)
                with self.keeper.lent():
                    bundle.make(bundle)

    def write(self, file: Path, values: ValueSet) -> None:
        file.parent.mkdir(parents=True)
        file.write_text(self._seeds[values.key].model_dump_json())

    def read(self, file: Path, case: Case) -> ValueSet:
        try:
            return self._of(case, Seed.model_validate_json(file.read_bytes()))
        except (OSError, ValidationError) as error:
            raise damaged_values(file.parent) from error

    def _of(self, case: Case, seed: Seed) -> ValueSet:
        bundles = self._drawn(case, "statics", seed.statics), self._drawn(case, "inputs", seed.inputs)
        inputs = bundles[0].arrays | bundles[1].arrays
        key = _digest(self._group(case), *(bundle.key for bundle in bundles))
        self._seeds[key] = seed
        return ValueSet(key, inputs, self._answers(case, inputs, key, rounded=False).arrays)

    def _group(self, case: Case) -> str:
        return _digest(self._task.folder, case.index, case.in_own_types)

    def _drawn(self, case: Case, role: Role, seed: int, decoys: Sequence[Buffer] | None = None) -> Bundle:
        buffers = _inputs(case, role) if decoys is None else decoys
        terms = [(each.name, each.dtype, each.shape, case.values[each.name]) for each in buffers]

        def make(bundle: Bundle) -> SharedBlock:
            with case.in_progress():
                block, answered = self.keeper.fill(
                    bundle, self._task, "draw", case=case, seed=seed, is_decoy=decoys is not None
                )
            if self.keeper.fingerprints.setdefault(bundle.key, answered.value) != answered.value:
                raise TaskError(
                    f"{self._task.reference_name}: generate() gives other values for the same seed, and a value "
                    "set is kept only as its seed. Draw from `rng`, or from PyTorch's default generator."
                )
            return block

        key = _digest(self._task.folder, case.scalars, terms, role, seed)
        return Bundle(self.keeper, key, role, buffers, make, self._group(case))

    def _answers(self, case: Case, inputs: dict[str, Array], key: str, rounded: bool) -> Bundle:
        def make(bundle: Bundle) -> SharedBlock:
            with case.in_progress():
                block, answered = self.keeper.fill(
                    bundle, self._task, "answer", case=case, inputs=inputs, rounded=rounded
                )
            self.keeper.samples.update({f"{key}/{name}": each for name, each in answered.value.items()})
            return block

        outputs = [held_as(each) for each in case.buffers if each.is_written]
        return Bundle(self.keeper, key, "answers", outputs, make, self._group(case))


def _inputs(case: Case, role: Role) -> list[Buffer]:
    return [each for each in case.buffers if each.is_read and each.static == (role == "statics")]


def _digest(*terms: object) -> str:
    return hashlib.sha256(repr(terms).encode()).hexdigest()
