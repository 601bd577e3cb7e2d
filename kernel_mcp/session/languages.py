"""Decides which languages a session's candidates may be in, and words the refusal of any other."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

from harness.machine import lacking_on_nodes
from harness.model.artifact import LANGUAGES, Language
from harness.referee import Referee
from harness.sources import clean_source, language_of
from harness.task import Task
from kernel_mcp.evidence.documents import Document
from kernel_mcp.store.rows import SessionRow

_NOT_OFFERED = "The operator has not allowed it, and can with --languages (in an arena, `languages`)."
_NEW_SESSION = "(A session keeps the languages that it opened with.)"
_BEFORE_HOST_CODE = (
    "The session was opened by a release that took no host code. Ask the operator for a new trial."
)


@dataclass(frozen=True)
class Languages:
    """The languages that candidates may be in."""

    refused: Mapping[Language, str]
    """For each of the others, the cause and the fix."""

    @classmethod
    def asked_for(cls, task: Task, offered: Collection[Language]) -> Self:
        """Allow those that the task takes and the operator has `offered`."""
        by_task = f"The task's `languages` has only {', '.join(task.languages)}."
        return cls(
            {
                language: _NOT_OFFERED if language in task.languages else by_task
                for language in LANGUAGES
                if language not in task.languages or language not in offered
            }
        )

    def narrowed(self, referee: Referee, *, is_confined: bool) -> Self:
        """Return these languages without those that the referee's machines cannot judge."""
        lacking = {name: what_is_missing(referee, name, is_confined=is_confined) for name in self.allowed}
        return type(self)({**self.refused, **{name: reason for name, reason in lacking.items() if reason}})

    @classmethod
    def of(cls, session: SessionRow) -> Self:
        """Return those that a session opened with."""
        reasons = session.config.get("refused_languages", {})
        return cls(
            {
                language: f"{reasons[language]} {_NEW_SESSION}" if language in reasons else _BEFORE_HOST_CODE
                for language in LANGUAGES
                if language not in session.languages
            }
        )

    @property
    def allowed(self) -> tuple[Language, ...]:
        return tuple(language for language in LANGUAGES if language not in self.refused)

    def config_fields(self) -> Document:
        """Return what a session's config keeps, for `of` to read."""
        return {"languages": list(self.allowed), "refused_languages": dict(self.refused)}

    def refusal(self, source: str) -> str | None:
        """Return why this source may not be judged, or None if it may."""
        language = language_of(clean_source(source))  # Exactly as the builder will tell it.
        if language not in self.refused:
            return None
        return f"This is a `{language}` candidate, which is not allowed here. {self.refused[language]}"

    def why_none(self) -> str:
        """Explain a choice that left no language."""
        reasons = " ".join(f"`{language}`: {reason}" for language, reason in self.refused.items())
        return f"No language is left for a candidate. {reasons}"


def what_is_missing(referee: Referee, language: Language, *, is_confined: bool) -> str | None:
    """Return why a language cannot be built here, or recorded on a cluster's node, with the fix."""
    return referee.lacking(language) or lacking_on_nodes(referee.devices, language, is_confined)


def has_host_code(task: Task, allowed: Collection[Language]) -> bool:
    """Return whether a session may run host code: a candidate's, or its starting kernel's."""
    initial = language_of(clean_source(task.initial_source)) if task.initial_source else "device"
    return {initial, *allowed} != {"device"}
