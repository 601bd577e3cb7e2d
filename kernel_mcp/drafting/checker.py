"""Runs a draft to settle its tolerances, its domain and its proposed cases, and then checks it as any task."""

import copy
import dataclasses
import functools
from collections.abc import Collection, Iterator, Sequence

from harness.model.dtypes import ELEMENT_TYPES
from harness.model.errors import HoldoutError
from harness.model.locked_task import LockedTask
from harness.referee import Referee
from harness.sources import language_of
from harness.task.coverage import checked_domain, hidden
from kernel_mcp.drafting.cuda_files import zeroing
from kernel_mcp.drafting.draft import Draft, DraftCase
from kernel_mcp.drafting.float_values import add_float_values
from kernel_mcp.drafting.integer_values import add_integer_values, guess_integers
from kernel_mcp.drafting.member_cases import add_member_values
from kernel_mcp.drafting.probing import Prober, UnfitError
from kernel_mcp.drafting.proposals import Proposer
from kernel_mcp.drafting.random_cases import RandomCases
from kernel_mcp.drafting.scalar_ranges import add_scalar_ends
from kernel_mcp.drafting.size_ranges import SizeSearch
from kernel_mcp.drafting.tolerances import Measured, Tolerances

_STAND_IN_BYTES = 256 << 10


class DraftChecker:
    """Completes a draft by running its starting kernel."""

    def __init__(self, draft: Draft, referee: Referee, atol: float | None, rtol: float | None) -> None:
        self._draft, self._referee = draft, referee
        self._tolerances = Tolerances(draft, atol, rtol)
        self._prober = Prober(draft, referee, self._tolerances)
        self._proposer = Proposer(draft)
        self._own = list(draft.cases)
        """The author's cases, and a stand-in for a scored one that is too large to run here."""
        self._measured: list[Measured] = []

    def settle(self) -> LockedTask | None:
        """Return the locked task, or None if only a GPU can check it. No error's text describes a holdout."""
        draft, prober = self._draft, self._prober
        task = draft.save()
        if task.holdout_cases and hidden(task) == "nothing":
            raise UnfitError("The holdout repeats a visible case, so it hides nothing. Give it other data.")
        self._choose_reading()
        is_too_large = task.performance_cases[0].nbytes > prober.traits.quick_case_bytes
        if is_too_large:
            prober.unchecked = "Its scored cases are too large to simulate here."
            self._choose_reading_on_a_stand_in()
        if draft.guessed_integers:
            guess_integers(draft, prober, self._tolerances, self._own[-1] if is_too_large else draft.scored)
            self._require_no_problem()
        if self._tolerances.loosen(self._measured):
            self._require_no_problem()
        self._tolerances.settle(self._measured, task.performance_cases[0])
        if task.reference:
            self._propose_cases()
            draft.domain = checked_domain(draft.save())
        for file, text in draft.final_files.items():
            draft.put(file, text)
            draft.settings[file.removesuffix(".py")] = file
        task = draft.save()
        if prober.unchecked:
            draft.notes += (
                [] if task.holdout_cases else ["No holdout could be proposed. Add one to task.toml."]
            )
            draft.notes.append(f"It is not fully checked. {prober.unchecked}")
            return None
        # A vendor call that no case was tried with is torch.compile, which is slow, and is timed in the session.
        lock = functools.partial(
            self._referee.lock, task.folder, with_vendor="vendor.py" not in draft.final_files
        )
        try:
            return lock()
        except HoldoutError:  # Each passed a moment ago, so this may be one unlucky draw.
            return lock()

    def _propose_cases(self) -> None:
        draft, prober, proposer = self._draft, self._prober, self._proposer
        if draft.can_resize and not draft.asked_ranges.keys() & proposer.sizes:
            self._keep_data_that_cannot_be_drawn()
        base = SizeSearch(draft, prober, proposer).search() if draft.can_resize else draft.scored.scalars
        if any(case.is_proposed for case in draft.cases):
            self._shuffle_rows()
        usual = prober.case(base, "the usual values")
        add_scalar_ends(draft, prober, proposer, usual)
        RandomCases(draft, prober, proposer).add()
        add_float_values(draft, prober, proposer, usual)
        add_integer_values(draft, prober, proposer, usual)
        add_member_values(draft, prober, usual)
        draft.notes += [] if prober.unchecked else prober.pace.notes()

    def _keep_data_that_cannot_be_drawn(self) -> None:
        """Keep an input's data in every case if values from its range make the kernel fault, as indices do."""
        draft, prober, scored = self._draft, self._prober, self._draft.scored
        data = [n for n in scored.values if all(c.values.get(n, "").startswith("file(") for c in draft.cases)]

        def faults(drawn: Collection[str]) -> bool:
            kept = {name: text for name, text in scored.values.items() if name not in drawn}
            prober.run(DraftCase("holdout", scored.scalars, kept, reason="a trial"))
            return prober.has_faulted

        if not (data and faults(data)):
            return
        for name in [each for each in data if faults([each])] or data:
            draft.buffers[name].values, draft.can_resize = None, False
            draft.notes.append(
                f"{name} keeps its data in every case, as the kernel faults on other values from its range. So the "
                "sizes are fixed. To vary them, write `generate` in a Python reference."
            )

    def _choose_reading(self) -> None:
        """Leave the draft in the first of its readings that works, or raise `UnfitError`."""
        first_error = None
        for note in self._readings():
            if not (problem := self._measure(self._own)):
                self._draft.notes += [note] if note else []
                return
            first_error = first_error or self._unfit(problem)
        assert first_error
        raise first_error

    def _unfit(self, problem: str) -> UnfitError:
        """Return the error for the last measurement, with the guesses that could be to blame."""
        outputs = self._measured[-1].found.outputs
        # A Python reference that answered has confirmed every shape.
        is_confirmed = outputs and self._draft.settings.get("reference") == "reference.py"
        is_explained = (
            is_confirmed or "shared-memory race" in problem or any(each.cause for each in outputs.values())
        )
        return UnfitError("\n  ".join([problem, *(() if is_explained else self._draft.doubts)]))

    def _choose_reading_on_a_stand_in(self) -> None:
        """Do so on a smaller case. The kernel may need the real sizes, so a failure is only noted."""
        draft, proposer, own = self._draft, self._proposer, self._own
        smaller = [
            s for s in proposer.halvings() if proposer.nbytes(s) <= self._prober.traits.quick_case_bytes
        ]
        if not smaller:
            return
        scalars = next((each for each in smaller if proposer.nbytes(each) <= _STAND_IN_BYTES), smaller[-1])
        settings, choice = copy.deepcopy(draft.settings), draft.choice
        code = {file: draft.get(file) for file in ("initial.cu", "reference.cu") if file in settings.values()}
        self._own = [*own, DraftCase("correctness", scalars)]
        try:
            self._choose_reading()
        except UnfitError as error:
            draft.settings, draft.choice, self._own, self._measured = settings, choice, own, []
            for file, text in code.items():
                draft.put(file, text)
            draft.notes.append(f"A smaller case fails, so the scored one may too. {error}")

    def _require_no_problem(self) -> None:
        if problem := self._measure(self._own):
            raise self._unfit(problem)

    def _measure(self, cases: Sequence[DraftCase]) -> str | None:
        """Run these cases as the draft now stands, and return the first problem."""
        task, self._measured = dataclasses.replace(self._draft, cases=list(cases)).save(), []
        if self._prober.traits.is_hardware:
            self._referee.require_room(task)
        for case in task.cases:
            self._measured.append(measured := self._prober.measure(task, case))
            if measured.found.needs_gpu:
                self._prober.unchecked = self._prober.unchecked or measured.found.problem
            elif problem := self._tolerances.fault(measured.found):
                return f"On {case.size_summary}: {problem}"
        return None

    def _readings(self) -> Iterator[str]:
        """Change the draft to each way in which the author may have meant it, and yield a note of the change."""
        draft = self._draft
        yield ""
        if draft.settings.get("reference_takes") == "torch_float64" and self._measured[-1].found.problem:
            draft.settings["reference_takes"] = "torch"
            yield "The reference fails on float64 tensors, so it gets the buffers' own types."
        is_numpy = (
            draft.settings.get("reference") == "reference.py" and "reference_takes" not in draft.settings
        )
        if is_numpy and self._measured[-1].found.outputs:
            draft.settings["reference_takes"] = "numpy_float64"
            yield "The reference is too inexact in the buffers' own types, so it gets float64 arrays."
            del draft.settings["reference_takes"]
        outputs = [name for name, buffer in draft.buffers.items() if buffer.direction == "output"]
        # The starting kernel comes last: zeroing that it does not need would flatter every candidate.
        for role in ("reference", "initial") if outputs and draft.may_need_zeros else ():
            if (file := draft.settings.get(role, "")).endswith(".cu"):
                sizes = {name: self._bytes_of(name) for name in outputs}
                draft.put(file, zeroing(draft.get(file), sizes))
                if role == "initial" and draft.choice:
                    draft.choice = draft.choice.model_copy(update={"zeroed": sizes})
                how = "clears them" if language_of(draft.get(file)) == "cuda" else "has @zero"
                timed = " That is timed, for candidates too." if role == "initial" else ""
                yield f"{file} needs zeros in {', '.join(outputs)}, so it now {how}.{timed}"

    def _bytes_of(self, name: str) -> str:
        """Return a C expression for a buffer's size in bytes."""
        pointer = self._draft.signature.pointers[name]
        axes = (f"(size_t)({axis})" for axis in self._draft.buffers[name].shape)
        return " * ".join([*axes, str((pointer.item or ELEMENT_TYPES[pointer.dtype]).size)])

    def _shuffle_rows(self) -> None:
        """The kernel has just been right on drawn values, so it will be on the author's rows in any order."""
        for case in self._draft.cases:
            for name, values in case.values.items():
                if values.startswith("file(") and len(self._draft.buffers[name].shape) > 1:
                    case.values[name] = f"{values.removesuffix(')')}, shuffle)"
