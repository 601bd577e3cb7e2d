"""The files of an export whose winner has host code. Nothing is built or run to write them."""

import ast
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from harness.model.artifact import SOURCE_NAME
from harness.sources import (
    BUILDS_EXTENSIONS,
    ENTRY_HEADER,
    ENTRY_UNIT,
    UNIT_SUFFIXES,
    asked_options,
    entry_header,
    entry_name,
    language_of,
    linked_libraries,
    nvcc_options,
    split_files,
    uses_only_cupy,
)
from harness.task import Task
from harness.task.signature import parse_signature
from kernel_mcp.export.files import header_files, render, template_data

_RUNTIMES = {
    "cuda": ("runtime", "host_runtime", "library_runtime"),
    "python": ("runtime", "host_runtime", "array_runtime", "python_runtime"),
}


@dataclass(frozen=True)
class HostExport:
    """An export of a `cuda` or `python` winner."""

    name: str
    """An identifier."""
    task: Task
    source: str
    archs: Sequence[str]
    """What a `cuda` winner is built for."""

    @property
    def is_cuda(self) -> bool:
        return language_of(self.source) == "cuda"

    @property
    def library(self) -> str:
        return f"lib{self.name}.so"

    @property
    def statics(self) -> list[str]:
        return [buffer.name for buffer in self.task.cases[0].buffers if buffer.static]

    @property
    def build_command(self) -> str:
        """The shell command that builds a `cuda` winner's library in the export's folder, for C++ and Python."""
        libraries = [f"-l{each}" for each in linked_libraries(self.source)]
        return shlex.join(
            ["nvcc", *self._nvcc_arguments(), f"{self.name}_launcher.cu", *libraries, "-o", self.library]
        )

    @property
    def caveats(self) -> list[str]:
        """What the verdict does not cover."""
        caveats = [
            "What was judged is its GPU work on the audited cases, and not its host code. That now runs "
            "unconfined in your process, so read source/ first."
        ]
        if self.statics:
            caveats.append(
                f"Its static inputs ({', '.join(self.statics)}) must not change after the first call, since the "
                "host code may keep what it made of them."
            )
        return caveats

    def files(
        self, provenance: Sequence[str], sizes: Sequence[str] = (), *, any_size: bool = False
    ) -> dict[str, bytes]:
        """Return the contents of the files, by path. The arguments are those of `export_files`."""
        name, sources = self.name, split_files(self.source)
        data = template_data(name, self.task, provenance, sizes, any_size=any_size) | {
            "export": self,
            "runtime": _joined(_RUNTIMES[language_of(self.source)]),
        }
        templates = {f"{name}_kernel.py": "host_module.py", f"{name}_operator.py": "operator.py"}
        files = {f"source/{file}": text.encode() for file, text in sources.items()}
        if self.is_cuda:
            symbol = f"kernel_mcp_call_{name}"
            data |= {
                "symbol": symbol,
                "arguments": self._nvcc_arguments(),
                "libraries": linked_libraries(self.source),
            }
            templates |= {f"{name}_launcher.h": "launcher.h", f"{name}_launcher.cu": "host_launcher.cu"}
            # Renamed, so that one program can link several exports.
            files["entry/entry.cu"] = (
                f"#define kernel_mcp_call {symbol}\n\n".encode() + ENTRY_UNIT.read_bytes()
            )
            header = entry_header(parse_signature(self.task.signature), entry_name(self.source))
            files[f"entry/{ENTRY_HEADER}"] = header.encode()
        else:
            scripts = {file: text for file, text in sources.items() if file.endswith(".py")}
            text = "\n".join(scripts.values())
            shared = [file.split("/", 2)[2] for file in header_files(self.task) if file.endswith(".py")]
            data |= {
                "modules": _module_names([*scripts, *shared]),
                "uses_only_cupy": uses_only_cupy(text),
                "builds_extensions": bool(BUILDS_EXTENSIONS.search(text)),
            }
        return render(templates, data) | files | header_files(self.task)

    def _nvcc_arguments(self) -> list[str]:
        """Return the options and the units that build a `cuda` winner's entry point in its export's folder."""
        files = split_files(self.source)
        return [
            *nvcc_options([option for _, option in asked_options(self.source)]),
            *(f"-gencode=arch={arch.replace('sm_', 'compute_')},code={arch}" for arch in self.archs),
            "-Isource",
            *(f"-Iinclude/{number}" for number in range(len(self.task.include_dirs))),
            "entry/entry.cu",
            *(f"source/{file}" for file in files if file.endswith(UNIT_SUFFIXES) and file != SOURCE_NAME),
        ]


def _module_names(files: Sequence[str]) -> list[str]:
    """Return the names of the modules and packages that these Python files make."""
    paths = [PurePosixPath(file).with_suffix("").parts for file in files]
    return sorted(
        {".".join(path[:n]) for path in paths for n in range(1, len(path) + 1) if path[n - 1] != "__init__"}
    )


def _joined(modules: Sequence[str]) -> str:
    """Return the text of these modules of ours as one, less their docstrings and their imports of each other."""
    plain: set[str] = set()
    named: dict[str, set[str]] = {}
    bodies = []
    for module in modules:
        text = Path(__file__).with_name(f"{module}.py").read_text(encoding="utf-8")
        imports = [node for node in ast.parse(text).body if isinstance(node, ast.Import | ast.ImportFrom)]
        for node in imports:
            if isinstance(node, ast.Import):
                plain.add(ast.unparse(node))
            elif node.module and not node.module.startswith("kernel_mcp."):
                named.setdefault(node.module, set()).update(alias.name for alias in node.names)
        bodies.append("\n".join(text.split("\n")[imports[-1].end_lineno :]).strip())
    future, *others = (f"from {module} import {', '.join(sorted(named[module]))}" for module in sorted(named))
    return "\n".join([future, "", *sorted(plain), *others, "", "\n\n\n".join(bodies)])
