"""A pack: a zip of the approved kernel and its task, under a signed manifest of their hashes."""

import hashlib
import time
import zipfile
import zlib
from pathlib import Path
from typing import IO, Literal, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import ConfigDict, ValidationError

from harness.model.device import DeviceInfo
from harness.model.errors import HarnessError, MachineError
from harness.model.frozen import Frozen
from kernel_mcp import __version__
from kernel_mcp.errors import Refusal
from kernel_mcp.evidence.winner import Winner
from kernel_mcp.text import timestamp

MANIFEST, SIGNATURE, KERNEL, PYTHON_KERNEL = "manifest.json", "manifest.sig", "kernel.cu", "kernel.py"
_PURPOSE = b"kernel-mcp gate pack\n"
"""A prefix signed with the manifest, so that nothing else that the key has signed can pass for one."""
_LONGEST_MANIFEST = 16 << 20
_UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    KeyError,
    EOFError,
    RuntimeError,
    ValueError,
    NotImplementedError,
)


class BadPack(HarnessError):
    """The pack is damaged, or is not what the key signed."""


class Environment(Frozen):
    """The GPU, timer, driver and toolkit that a kernel was measured with."""

    gpu: str
    arch: str
    sm_count: int
    timer: str
    driver: str | None
    toolkit: str | None

    @classmethod
    def of(cls, device: DeviceInfo, toolkit: str | None) -> Self:
        return cls(
            gpu=device.name,
            toolkit=toolkit,
            **device.model_dump(include={"arch", "sm_count", "timer", "driver"}),
        )


class PackedCase(Frozen):
    """A scored case's approved time, and how much its launches may scatter."""

    size_summary: str
    latency_ms: float
    scatter_limit: float


class PackedFile(Frozen):
    """The hash and size of one file in a pack."""

    sha256: str
    bytes: int


class Manifest(Frozen):
    """The signed part of a pack: where it came from, the approved times, and every file's hash."""

    model_config = ConfigDict(extra="ignore")

    schema_version: Literal[1] = 1
    task: str
    run_id: str
    approved_at: str | None
    version: str
    independent_reference: bool
    environment: Environment
    cases: dict[int, PackedCase]
    files: dict[str, PackedFile]
    unconfined: bool = False
    """Whether the run's host code ran with no jail."""

    @property
    def kernel_file(self) -> str:
        return PYTHON_KERNEL if PYTHON_KERNEL in self.files else KERNEL

    @property
    def task_folder(self) -> str:
        return f"task/{self.task}"


def write_pack(winner: Winner, key: Ed25519PrivateKey, out: Path) -> Manifest:
    """Write and sign a winner's pack. It replaces `out` only once it is whole."""
    lock, source = winner.session.lock, winner.candidate.source.encode()
    kernel = f"kernel{winner.candidate.suffix}"
    paths = {f"task/{lock.task_name}/{name}": winner.task.folder / name for name in lock.file_hashes}
    hashes = zip(paths.items(), lock.file_hashes.values(), strict=True)
    files = {name: PackedFile(sha256=digest, bytes=path.stat().st_size) for (name, path), digest in hashes}
    files |= {
        f"task/{lock.task_name}/{folder.relative_to(winner.task.folder)}/": PackedFile(sha256="", bytes=0)
        for folder in winner.task.include_dirs
    }
    manifest = Manifest(
        task=lock.task_name,
        run_id=winner.session.id,
        approved_at=timestamp(time.time()),
        version=__version__,
        independent_reference=winner.has_independent_reference,
        unconfined=winner.session.is_unconfined,
        environment=Environment.of(lock.device, winner.candidate.build.toolchain),
        cases={
            case.case_index: PackedCase(
                size_summary=winner.task.cases[case.case_index].size_summary,
                latency_ms=case.latency_ms,
                scatter_limit=lock.calibration.schedules[case.case_index].scatter_limit,
            )
            for case in winner.measurement.cases
        },
        files=files | {kernel: PackedFile(sha256=winner.candidate.source_hash, bytes=len(source))},
    )
    text, partial = manifest.model_dump_json(indent=2).encode(), out.with_name(f".{out.name}.partial")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(
            partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
        ) as archive:
            for name, content in ((MANIFEST, text), (SIGNATURE, key.sign(_PURPOSE + text)), (kernel, source)):
                archive.writestr(name, content)
            for name, path in paths.items():
                archive.write(path, name)
        partial.replace(out)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise MachineError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from error
    return manifest


def open_pack(pack: Path, key: Ed25519PublicKey, folder: Path) -> Manifest:
    """Verify a pack, and unpack the files that its manifest lists into `folder`.

    Nothing is unpacked until the signature holds, since a pack's reference is code.
    """
    try:
        with zipfile.ZipFile(pack) as archive:
            with archive.open(MANIFEST) as listed, archive.open(SIGNATURE) as signed:
                text, signature = listed.read(_LONGEST_MANIFEST), signed.read(1024)
            key.verify(signature, _PURPOSE + text)
            manifest = _parse(text, pack)
            for name, file in manifest.files.items():
                if not (target := (folder / name).resolve()).is_relative_to(folder.resolve()):
                    raise BadPack(f"It names a file outside itself, {name[:100]!r}.")
                (target if name.endswith("/") else target.parent).mkdir(parents=True, exist_ok=True)
                if not name.endswith("/"):
                    with archive.open(name) as stream:
                        if _copy(stream, target, file.bytes + 1) != file.sha256:
                            raise BadPack(f"{name} was changed after the pack was signed.")
    except InvalidSignature:
        raise BadPack("This key did not sign it, or its manifest was changed afterwards.") from None
    except _UNREADABLE:
        raise BadPack("It is damaged, or is no pack. If it is kept in Git LFS, fetch it first.") from None
    except OSError as error:
        raise MachineError(f"Cannot unpack {pack}: {error.strerror}.") from error
    return manifest


def _parse(text: bytes, pack: Path) -> Manifest:
    try:
        return Manifest.model_validate_json(text)
    except ValidationError:
        raise Refusal(f"{pack} was written by a newer kernel-mcp. Upgrade to check it.") from None


def _copy(stream: IO[bytes], target: Path, most: int) -> str:
    digest = hashlib.sha256()
    with target.open("wb") as file:
        while block := stream.read(min(1 << 20, most - file.tell())):
            digest.update(block)
            file.write(block)
    return digest.hexdigest()
