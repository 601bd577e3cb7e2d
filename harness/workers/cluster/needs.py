"""Asks a cluster's nodes what they lack. Host code is built on the server's machine, but recorded on theirs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, runtime_checkable

if TYPE_CHECKING:
    from harness.model.artifact import Language
    from harness.workers.fleet import DeviceQueue


@runtime_checkable
class _RemotePool(Protocol):
    def lacking(self, language: Language, is_confined: bool) -> str | None: ...


def lacking_on_nodes(devices: DeviceQueue, language: Language, is_confined: bool) -> str | None:
    """Return why some node cannot record this language, with the fix. None if all can, or there is no cluster."""
    if language == "device":
        return None
    remote = (pool for pool in devices.fleet.pools if isinstance(pool, _RemotePool))
    return next(filter(None, (pool.lacking(language, is_confined) for pool in remote)), None)
