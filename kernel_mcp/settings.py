"""What the operator chose when starting a server."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from budgets.limits import DEFAULTS, Limits
from harness.model.artifact import LANGUAGES, Language
from kernel_mcp.errors import Refusal

DEFAULT_AGENT = "local"
DATABASE_NAME = "kernel-mcp.db"
DEVICE_ONLY: tuple[Language, ...] = ("device",)
"""The languages of a server over HTTP, unless its operator names others."""


@dataclass(frozen=True)
class Settings:
    """A server's results folder, tasks, devices, limits and options."""

    results: Path
    tasks: dict[str, Path] = field(default_factory=dict)
    """Folders by task name."""
    device: str = "auto"
    agent: str = DEFAULT_AGENT
    limits: Limits = field(default_factory=lambda: DEFAULTS)
    artifacts: Path | None = None
    """A folder of artifacts that the operator made with `precompile`."""
    workspace: Path | None = None
    """The only folder from which an agent may name files."""
    authoring: bool = False
    ray: str | None = None
    """A Ray cluster's address."""
    trust: Literal["local", "isolated"] = "local"
    languages: tuple[Language, ...] = LANGUAGES
    """Those that a new session's candidates may be in, if its task and this machine allow them too."""
    unconfined: bool = False
    """Whether host code runs with no jail."""
    pending_after_s: float = 40.0
    """How long a call runs before it answers `pending`.

    This is under the 45 s that the tools promise, and well under the 60 s at which some clients give up.
    """
    builders: int | None = None
    """How many sources may compile at once, if not the default for this machine's cores."""

    @property
    def has_results(self) -> bool:
        return (self.results / DATABASE_NAME).is_file()


def read_languages(names: str | Collection[str]) -> tuple[Language, ...]:
    """Return the languages in a list, or in a text such as `device,cuda`. `all` names every one."""
    given = [name.strip().lower() for name in (names.split(",") if isinstance(names, str) else names)]
    unknown = [name for name in given if name not in (*LANGUAGES, "all")]
    if unknown or not given:
        problem = f"There is no language {unknown[0][:40]!r}" if unknown else "No language is named"
        raise Refusal(f"{problem}. Choose from {', '.join(LANGUAGES)}, or give all. Triton is python.")
    return tuple(language for language in LANGUAGES if language in given or "all" in given)
