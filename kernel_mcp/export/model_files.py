"""The files of an export whose winner is a `ModelNew`, which is given as that class.

It has no `launch`. On the task's tensors, a model is rebuilt from a seed, and would ignore the caller's own weights.
"""

import ast
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from harness.sources import MODEL, MODEL_CALLER, language_of, split_files
from harness.task import Task
from harness.task.python_source import top_level_names
from kernel_mcp.export.files import header_files, render

CAVEATS = (
    "What was judged is its GPU work on the audited cases, and not its host code. That now runs unconfined in your "
    "process, so read source/ first.",
    "Nothing checks a call. It was judged only with the problem's own constructor arguments, under torch.no_grad(), "
    "and in the mode and precision that problem.json gives.",
    "It may name or repack its weights in its own way, and keep what it made of them. Compare it with your model "
    "after you load yours.",
)


@dataclass(frozen=True)
class ModelExport:
    """An export of a `ModelNew`."""

    name: str
    task: Task
    source: str
    problem_folder: str
    """Where the export has the task's problem."""

    @classmethod
    def of(cls, name: str, task: Task, source: str) -> "ModelExport | None":
        """Return the export, or None unless the winner was judged through its `ModelNew`."""
        homes = [n for n, folder in enumerate(task.include_dirs) if (folder / f"{MODEL_CALLER}.py").is_file()]
        if not homes or language_of(source) != "python":
            return None
        is_model = MODEL in set(top_level_names(ast.parse(split_files(source)["candidate.py"])))
        return cls(name, task, source, f"include/{homes[0]}") if is_model else None

    def files(self, remarks: Sequence[str]) -> dict[str, bytes]:
        """Return the contents of the files, by path."""
        sources = {f"source/{file}": text.encode() for file, text in split_files(self.source).items()}
        data = {
            "export": self,
            "remarks": [line for remark in remarks for line in textwrap.wrap(remark, 108)],
            "has_modules": sum(file.endswith(".py") for file in sources) > 1,
        }
        return render({f"{self.name}_kernel.py": "model_module.py"}, data) | sources | header_files(self.task)
