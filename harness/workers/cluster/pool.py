"""One GPU of the cluster, behind the interface of a local pool."""

import contextlib
import hashlib
import logging
import secrets
import socket
import threading
import time
from pathlib import Path
from typing import Any

import ray

from harness.model.artifact import Language
from harness.model.device import DeviceInfo, Model, model_of
from harness.model.errors import MachineError
from harness.workers.cluster.node import NodeReply, RayNode
from harness.workers.cluster.shipping import CHUNK_BYTES, FOLDER, JobPacker, Listing, code_hash, hash_file
from harness.workers.context import Describe
from harness.workers.fleet import NodeLost
from harness.workers.process import Job, Reply

_log = logging.getLogger(__name__)
_START_S = 120.0
_RETRY_S = 10.0


class ActorPool:
    """Runs jobs on one device of the cluster through a Ray actor, shipping their files both ways."""

    def __init__(self, device: str, packer: JobPacker) -> None:
        self._device, self._packer = device, packer
        self._starting, self._state = threading.Lock(), threading.Lock()
        self.actor: Any = None
        self._is_ready = self._closed = False
        self._model: Model | None = None
        self._mirrored: set[str] = set()
        self.bytes_sent = self.jobs_running = 0

    def warm_up(self) -> Any:
        """Return the actor, starting and checking one if there is none.

        Raises `NodeLost` if the cluster has no suitable place for one yet.
        """
        with self._starting:
            if self._closed:
                raise MachineError("The server is shutting down.")
            if self.actor is None:
                name = hashlib.sha256(ascii((socket.gethostname(), self._packer.store)).encode()).hexdigest()
                needs = {"num_cpus": 0, "num_gpus": int(self._device != "sim"), "max_concurrency": 16}
                self.actor = (
                    ray.remote(RayNode)
                    .options(scheduling_strategy="SPREAD", **needs)
                    .remote(self._device, name[:16])
                )
                self._is_ready = False
            actor = self.actor
            if not self._is_ready:
                self._admit(actor)
                self._is_ready = True
            return actor

    def call(self, job: Job[Reply], reply_type: type[Reply]) -> Reply:
        return self._run(self.warm_up(), job, reply_type, fresh=False)

    def call_fresh(self, job: Job[Reply], reply_type: type[Reply]) -> Reply:
        return self._run(self.warm_up(), job, reply_type, fresh=True)

    def lacking(self, language: Language, is_confined: bool) -> str | None:
        """Return why this pool's node cannot record a language. A node that is lost for now is not asked."""
        with contextlib.suppress(NodeLost):
            if (actor := self.actor) and self._is_ready:
                found: str | None = self._ask(actor, "lacking", language, is_confined, timeout_s=_START_S)
                return found
        return None

    def close(self) -> None:
        self._closed = True
        if actor := self.actor:
            with contextlib.suppress(MachineError):
                self._ask(actor, "close", timeout_s=5)
            self._drop(actor)

    def _admit(self, actor: Any) -> None:
        """Check that a new actor runs the same code as the server, on the same model of device as before."""
        if self._ask(actor, "code", timeout_s=_START_S) != code_hash():
            self._drop(actor)
            raise MachineError(
                "A node of the cluster has another version of kernel-mcp. Install the same on all."
            )
        model = model_of(self._run(actor, Describe(), DeviceInfo, fresh=False))
        self._model = self._model or model
        if model != self._model:  # Times from the two models could not be compared within a session.
            self._drop(actor)
            time.sleep(_RETRY_S)
            raise NodeLost(f"A lost {self._model[0]} cannot be replaced by a {model[0]}.")

    def _run(self, actor: Any, job: Job[Reply], reply_type: type[Reply], *, fresh: bool) -> Reply:
        packed_job, store = self._packer.pack(job), self._packer.store
        with self._state:
            gone = [name for name in self._mirrored if not (store / name).exists()]
            self._mirrored.difference_update(gone)
            self.jobs_running += 1
        try:
            answer: NodeReply = self._ask(actor, "run", packed_job, reply_type, fresh, gone)
            while answer.lacking:
                names = {digest: name for name, digest in packed_job.listing.items()}
                for digest in answer.lacking:
                    self._upload(actor, store / names[digest], digest)
                answer = self._ask(actor, "run", packed_job, reply_type, fresh, ())
            if answer.error:
                raise answer.error
            self._download(actor, answer.made)
        finally:
            with self._state:
                self._mirrored.update(packed_job.roots)
                self.jobs_running -= 1
        return reply_type.model_validate_json(answer.reply)

    def _upload(self, actor: Any, file: Path, digest: str) -> None:
        upload = f".upload-{secrets.token_hex(8)}"
        with file.open("rb") as stream:
            while chunk := stream.read(CHUNK_BYTES):
                self._ask(actor, "append", upload, chunk, None)
                self.bytes_sent += len(chunk)
        self._ask(actor, "append", upload, b"", digest)

    def _download(self, actor: Any, made: Listing) -> None:
        """Copy the files that a job made into the store, leaving none behind if the node is lost."""
        store, written = self._packer.store, list[Path]()
        try:
            for name, digest in made.items():
                path = store / name
                (path if digest == FOLDER else path.parent).mkdir(parents=True, exist_ok=True)
                written.append(path)
                if digest != FOLDER:
                    with path.open("wb") as file:
                        while file.write(self._ask(actor, "read", name, file.tell())) == CHUNK_BYTES:
                            continue
                    if hash_file(path) != digest:
                        raise NodeLost("A file was damaged on its way from a node.")
        except NodeLost:
            for path in reversed(written):  # The job is run again, and must find nothing there.
                path.rmdir() if path.is_dir() else path.unlink()
            raise

    def _ask(self, actor: Any, method: str, *arguments: object, timeout_s: float | None = None) -> Any:
        """Call a method of the actor, turning Ray's errors into `NodeLost` or `MachineError`."""
        try:
            return ray.get(getattr(actor, method).remote(*arguments), timeout=timeout_s)
        except ray.exceptions.GetTimeoutError:
            raise NodeLost("The cluster has no place for a worker.") from None
        except ray.exceptions.RayTaskError as error:
            _log.error("%s", error)
            raise MachineError("A node of the cluster failed. The server's log has the details.") from None
        except ray.exceptions.RayError as error:
            self._drop(actor)
            if getattr(error, "actor_init_failed", False):
                _log.error("%s", error)
                raise MachineError(
                    "A node cannot start a worker. Install kernel-mcp on every node."
                ) from None
            raise NodeLost("A node of the cluster was lost.") from None

    def _drop(self, actor: Any) -> None:
        with self._state:
            if self.actor is actor:
                self.actor = None
        ray.kill(actor)
