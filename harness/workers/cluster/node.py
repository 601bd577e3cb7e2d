"""What runs in an actor: an ordinary pool of workers, over a mirror of the files that its jobs name."""

import contextlib
import os
import shutil
import socket
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.common.file_locks import file_lock, take_lock
from harness.model.artifact import Language
from harness.model.errors import HarnessError
from harness.model.frozen import Frozen
from harness.record.needs import what_is_lacking
from harness.workers.cluster.shipping import (
    CHUNK_BYTES,
    FOLDER,
    Listing,
    PackedJob,
    code_hash,
    hash_file,
    unpack,
    walk,
)
from harness.workers.context import device_pool


@dataclass(frozen=True)
class NodeReply:
    """A node's answer to a job: the files that it lacks, an error, or the reply and the files it made."""

    lacking: set[str] = field(default_factory=set)
    """Hashes to send before the job can run."""
    reply: str = ""
    error: HarnessError | None = None
    made: Listing = field(default_factory=dict)


class RayNode:
    """The Ray actor that runs jobs on one device.

    A machine's actors share its files, by hash. Each links those that it needs into its own mirror of the
    server's store.
    """

    def __init__(self, device: str, store_name: str) -> None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        # Machines may share a home folder, where one cannot see the locks that keep another's mirrors.
        home = cache / "kernel-mcp/nodes" / f"{store_name}-{socket.gethostname()}"
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._blobs = home / "blobs"
        self._blobs.mkdir(exist_ok=True)
        with file_lock(home):
            for mirror in home.glob("mirror-*"):
                with contextlib.suppress(OSError), file_lock(mirror, wait=False) as was_abandoned:
                    if was_abandoned:  # Its actor was killed.
                        shutil.rmtree(mirror)
            self._mirror = Path(tempfile.mkdtemp(prefix="mirror-", dir=home))
            take_lock(os.open(self._mirror, os.O_RDONLY))  # Held for as long as this process lives.
        self._pool, self._syncing = device_pool(device), threading.Lock()
        self._is_hardware = device != "sim"

    def code(self) -> str:
        """Return the hash of this node's harness code, which must match the server's."""
        return code_hash()

    def lacking(self, language: Language, is_confined: bool) -> str | None:
        """Return why this machine cannot record a language, with its name and the fix."""
        reason = what_is_lacking(language, self._is_hardware, is_confined)
        return reason and f"The cluster's node {socket.gethostname()} cannot record it. {reason}"

    def run(
        self, packed_job: PackedJob, reply_type: type[Frozen], fresh: bool, gone: Sequence[str]
    ) -> NodeReply:
        """Update the mirror and run the job, or answer with the hashes of the files that it lacks.

        `gone` names paths that the server has deleted since it sent them.
        """
        with self._syncing:
            for name in (*gone, *packed_job.wanted):
                _remove(self._mirror / name)
            if lacking := self._link(packed_job):
                return NodeReply(lacking)
            if gone:
                self._collect()
        try:
            call = self._pool.call_fresh if fresh else self._pool.call
            reply = call(unpack(packed_job.job, self._mirror), reply_type).model_dump_json()
        except HarnessError as error:
            return NodeReply(error=error)
        made = walk(self._mirror / name for name in packed_job.wanted)
        return NodeReply(
            reply=reply, made={str(path.relative_to(self._mirror)): self._keep(path) for path in made}
        )

    def append(self, upload: str, chunk: bytes, finished_as: str | None) -> None:
        """Add a chunk to an upload. `finished_as` ends it, and is the hash to keep the file under."""
        with (self._mirror / upload).open("ab") as file:
            file.write(chunk)
        if finished_as:
            with contextlib.suppress(FileExistsError):
                os.link(self._mirror / upload, self._blobs / finished_as)
            (self._mirror / upload).unlink()

    def read(self, name: str, offset: int) -> bytes:
        """Return one chunk of a file in the mirror."""
        with (self._mirror / name).open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK_BYTES)

    def close(self) -> None:
        self._pool.close()
        _remove(self._mirror)
        self._collect()

    def _link(self, packed_job: PackedJob) -> set[str]:
        """Make the mirror match the job's listing, and return the hashes that this machine lacks."""
        for path in list(walk(self._mirror / root for root in packed_job.roots)):
            if str(path.relative_to(self._mirror)) not in packed_job.listing:
                _remove(path)
        lacking = set()
        for name, digest in packed_job.listing.items():
            path, blob = self._mirror / name, self._blobs / digest
            (path if digest == FOLDER else path.parent).mkdir(parents=True, exist_ok=True)
            try:
                if digest != FOLDER and not (path.exists() and path.samefile(blob)):
                    path.unlink(missing_ok=True)
                    os.link(blob, path)
            except FileNotFoundError:
                lacking.add(digest)
        return lacking

    def _keep(self, path: Path) -> str:
        """Keep a file that a job made, so that it need never be sent back here, and return its hash."""
        if path.is_dir():
            return FOLDER
        digest = hash_file(path)
        with contextlib.suppress(FileExistsError):
            os.link(path, self._blobs / digest)
        return digest

    def _collect(self) -> None:
        """Delete the stored files to which no mirror links."""
        for blob in self._blobs.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if blob.stat().st_nlink == 1:
                    blob.unlink()


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
