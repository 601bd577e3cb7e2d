"""Finds the solutions in files and folders, and the task that each one answers."""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.model.errors import HarnessError
from harness.sources import clean_source
from harness.task import Task
from harness.task.files import ATTEMPTS, absolute, read_text
from harness.task.load import TASK_FILE
from kernel_mcp.errors import Refusal
from kernel_mcp.judging.libraries import NotInstalled
from kernel_mcp.judging.model import Ruling, Solution
from kernel_mcp.judging.solution_files import as_candidate, read_solution_file, source_paths
from kernel_mcp.settings import DATABASE_NAME
from kernel_mcp.store.rows import SOURCE_SUFFIXES

_KERNELBENCH = re.compile(
    r"level_([0-9]{1,9})_problem_([0-9]{1,9})_sample_([0-9]{1,9})_kernel\.py", re.IGNORECASE
)
_FORMS = (
    "A solution is a file named level_L_problem_ID_sample_S_kernel.py, a FlashInfer or SOL-ExecBench solution's JSON, "
    "or a .cu or .py file that is named after its task or lies in a folder that is."
)


@dataclass
class FoundSolutions:
    """The solutions to these tasks, and the files that were passed over."""

    solutions: list[Solution] = field(default_factory=list)
    without_task: list[Path] = field(default_factory=list)
    """Solutions to other tasks, and sources that no task's name leads to."""
    unreadable: list[str] = field(default_factory=list)
    """For each JSON file that does not parse, and so names no task, what is wrong."""


def find_solutions(places: Sequence[Path], tasks: Mapping[str, Task]) -> FoundSolutions:
    """Read every solution at or under these paths, in order of task, agent and name."""
    finder = _Finder(tasks)
    finder.search(list(map(absolute, places)))
    found = finder.found
    if not found.solutions:
        passed = [f"{file} answers none of these tasks." for file in found.without_task[:1]]
        hint = " ".join([*found.unreadable[:1], *passed, _FORMS])
        raise Refusal(f"There is no solution to judge in {', '.join(map(str, places))}. {hint}")
    order = {name: number for number, name in enumerate(tasks)}
    found.solutions.sort(
        key=lambda each: (order[each.task], each.agent, each.sample is None, each.sample, each.name)
    )
    seen: dict[tuple[str, str, str], Solution] = {}
    for each in found.solutions:
        if (twin := seen.setdefault((each.agent, each.task, each.name), each)) is not each:
            raise Refusal(
                f"{twin.file} and {each.file} are both {each.agent}'s {each.name}. Leave one out, or rename it or "
                "its agent's folder."
            )
    return found


class _Finder:
    def __init__(self, tasks: Mapping[str, Task]) -> None:
        self.found, self._tasks, self._seen = FoundSolutions(), tasks, set[Path]()
        self._published: dict[object, list[Task]] = {}
        for task in tasks.values():
            if origin := task.benchmark:
                key = (origin.level, origin.problem) if origin.suite == "kernelbench" else origin.name
                self._published.setdefault(key, []).append(task)

    def search(self, places: Sequence[Path]) -> None:
        files = [(file, place) for place in places for file in _files(place)]
        files.sort(
            key=lambda each: each[0].suffix.lower() != ".json"
        )  # A solution's JSON claims its sources.
        for file, place in files:
            if file in self._seen:
                continue
            self._seen.add(file)
            if file.suffix.lower() == ".json":
                self._add_solution_file(file)
            elif match := _KERNELBENCH.fullmatch(file.name):
                level, problem, sample = map(int, match.groups())
                self._add_source(file, self._task_for((level, problem)), file.parent.name, file.name, sample)
            elif file == place or not _belongs_to_a_problem(file):
                self._add_candidate(file, place if place.is_dir() else place.parent)

    def _task_for(self, key: object) -> Task | None:
        tasks = self._published.get(key, [])
        if len(tasks) > 1:
            raise Refusal(
                f"The tasks {tasks[0].name} and {tasks[1].name} are one problem, so its solutions would fit both. "
                "Judge one suite at a time."
            )
        return tasks[0] if tasks else None

    def _add_candidate(self, file: Path, root: Path) -> None:
        """Add one of our own candidates, whose agent is the folder above the name of its task."""
        folders = [folder for folder in file.parents if folder.is_relative_to(root)]
        named = next((folder for folder in folders if folder.name in self._tasks), None)
        if named:
            task, agent = self._tasks[named.name], named.parent
        elif file.stem in self._tasks:
            task, agent = self._tasks[file.stem], file.parent
        elif len(self._tasks) == 1 and file.parent == root:
            (task,), agent = self._tasks.values(), root
        else:
            self.found.without_task.append(file)
            return
        self._add_source(file, task, agent.name, str(file.relative_to(named or agent)))

    def _add_source(
        self, file: Path, task: Task | None, agent: str, name: str, sample: int | None = None
    ) -> None:
        if task is None:
            self.found.without_task.append(file)
            return
        solution = Solution(_agent_name(agent), task.name, name, file, sample=sample)
        try:
            if not (text := read_text(file)).strip():
                raise Refusal("The file is empty.")
            solution = dataclasses.replace(solution, source=clean_source(text))
        except HarnessError as error:
            solution = dataclasses.replace(solution, refusal=Ruling(verdict="unreadable", reason=str(error)))
        self.found.solutions.append(solution)

    def _add_solution_file(self, file: Path) -> None:
        try:
            fields = read_solution_file(file)
        except Refusal as error:
            self.found.unreadable.append(str(error))
            return
        if fields is None:
            return
        self._seen.update(absolute(file.parent / path) for path in source_paths(fields))
        if (task := self._task_for(fields["definition"])) is None:
            self.found.without_task.append(file)
            return
        agent, name = str(fields.get("author") or file.parent.name), str(fields.get("name") or file.stem)
        solution = Solution(_agent_name(agent), task.name, name, file)
        try:
            solution = dataclasses.replace(solution, source=as_candidate(fields, file.parent, task))
        except HarnessError as error:
            ruling = Ruling(
                verdict="not_installed" if isinstance(error, NotInstalled) else "unreadable",
                reason=str(error),
            )
            solution = dataclasses.replace(solution, refusal=ruling)
        self.found.solutions.append(solution)


def _files(place: Path) -> Iterator[Path]:
    """Yield the sources and JSON files, but none that is hidden or in a results folder."""
    if place.is_file():
        yield place
    for folder, folders, names in os.walk(place, followlinks=True):
        is_results = DATABASE_NAME in names
        folders[:] = [
            name
            for name in ([] if is_results else sorted(folders))
            if not name.startswith(".") and not _leads_back(Path(folder, name), place)
        ]
        for name in [] if is_results else sorted(names):
            file = Path(folder, name)
            if (
                file.suffix.lower() in (*SOURCE_SUFFIXES, ".json")
                and not name.startswith(".")
                and not file.is_dir()
            ):
                yield file


def _leads_back(folder: Path, place: Path) -> bool:
    """Return whether a folder is a link into, or above, a folder through which the search of `place` came to it."""
    if not folder.is_symlink():
        return False
    target = folder.resolve()
    searched = (each.resolve() for each in folder.parents if each.is_relative_to(place))
    return any(target.is_relative_to(each) or each.is_relative_to(target) for each in searched)


def _belongs_to_a_problem(file: Path) -> bool:
    """Return whether a source is one of a task's own files, or lies beside a definition."""
    for folder in file.parents:
        if folder.name == ATTEMPTS:
            return False
        if (folder / TASK_FILE).is_file():
            return True
    return (file.parent / "definition.json").is_file()


def _agent_name(text: str) -> str:
    """Return the nearest name that an agent may have, which is also a safe name for a folder."""
    return re.sub(r"^\W|[^\w.@+ -]", "_", text)[:64] or "solutions"
