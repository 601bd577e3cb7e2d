"""The rows of the results database, as Python objects."""

import hashlib
import time
from typing import Any, Literal, Self

from pydantic import ConfigDict, Json

from harness.model.artifact import BuildStatus, Compiled, Diagnostic, Kernel, Language, uses_tensor_cores
from harness.model.audit import Audit
from harness.model.frozen import Frozen
from harness.model.locked_task import LockedTask
from harness.model.outcome import Outcome
from harness.model.profile import Profile

Termination = Literal["iteration_limit", "agent_stop", "budget_exhausted", "error"]
SOURCE_SUFFIXES = (".cu", ".py")


def suffix_of(language: Language) -> str:
    """Return the ending of a source file's name."""
    return ".py" if language == "python" else ".cu"


class Row(Frozen):
    """The base of a table's rows. Fields typed `Json` are stored as JSON text."""

    model_config = ConfigDict(extra="ignore")


class SessionRow(Row):
    """One agent's trial on one task."""

    id: str
    number: int
    agent: str
    task: str
    trial: int
    state: Literal["open", "closing", "closed"]
    started_at: float
    ended_at: float | None
    termination: Termination | None
    stop_reason: str | None
    failed_audits: int
    lock: Json[LockedTask]
    config: Json[dict[str, Any]]

    @property
    def languages(self) -> tuple[Language, ...]:
        """Those that its candidates may be in. Release 0.2.0 had only `device`, and stored none."""
        return tuple(self.config.get("languages", ["device"]))

    @property
    def is_unconfined(self) -> bool:
        """Whether a server with no jail has been free to run its host code."""
        return bool(self.config.get("unconfined"))

    @property
    def wall_minutes(self) -> float:
        return ((self.ended_at or time.time()) - self.started_at) / 60


class Build(Frozen):
    """What is kept of a compile. The artifact itself is cached by key, and can be made again."""

    status: BuildStatus
    diagnostics: tuple[Diagnostic, ...] = ()
    omitted_diagnostics: int = 0
    log: str = ""
    kernels: dict[str, Kernel] = {}  # noqa: RUF012 (pydantic copies defaults)
    toolchain: str | None = None
    is_precompiled: bool = False
    confinement: str | None = None
    uses_tensor_cores: bool = False
    language: Language = "device"

    @classmethod
    def of(cls, compiled: Compiled, language: Language = "device") -> Self:
        """`language` is the source's, which only an artifact tells by itself."""
        artifact = compiled.artifact
        kept = {name: value for name, value in compiled if name in cls.model_fields} | {"language": language}
        if artifact:
            kept |= {
                "language": artifact.language,
                "kernels": artifact.kernels,
                "toolchain": artifact.toolchain,
                "is_precompiled": artifact.is_precompiled,
                "uses_tensor_cores": uses_tensor_cores(artifact),
            }
        return cls(**kept)


class CandidateRow(Row):
    """One distinct source in a session, and how it compiled."""

    number: int
    source_hash: str
    source: str
    build: Json[Build]

    @property
    def name(self) -> str:
        return f"c{self.number}"

    @property
    def suffix(self) -> str:
        return suffix_of(self.build.language)


class ProfileRow(Row):
    """One profile of a candidate."""

    number: int
    candidate: int
    profile: Json[Profile]
    report: str | None
    """Nsight Compute's own file, relative to the store."""


class SubmissionRow(Row):
    """One charged submission, with its outcome and any audit."""

    iteration: int
    candidate: int
    summary: str
    hypothesis: str
    submitted_at: float
    outcome: Json[Outcome]
    audit: Json[Audit] | None

    @property
    def is_best(self) -> bool:
        """Whether it took the lead when it was submitted."""
        return bool(self.outcome.measurement and self.outcome.measurement.leads)

    @property
    def is_disqualified(self) -> bool:
        return self.audit is not None and not self.audit.passed


def hash_source(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()
