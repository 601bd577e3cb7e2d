"""Devices on a Ray cluster. Only this package imports Ray, and only `--ray` imports this package."""

from pathlib import Path

from harness.errors import MachineError
from harness.select import ALL_GPUS
from harness.workers.fleet import Workers


def open_cluster(address: str, devices: tuple[str, ...], store: Path) -> list[Workers]:
    """An actor for each free GPU, or for each simulator asked for."""
    try:
        import ray
    except ImportError:
        raise MachineError("--ray needs Ray. Install kernel-mcp with the extra `ray`.") from None
    from harness.cluster.pool import ActorPool
    from harness.cluster.shipping import Catalog

    try:
        # Nothing may be printed: standard output may be carrying the protocol.
        ray.init(address, log_to_driver=False, configure_logging=False, ignore_reinit_error=True)
    except Exception as error:
        raise MachineError(
            f"Cannot join the Ray cluster at {address}: {str(error)[:300]} Check it with `ray status`."
        ) from error
    if devices == (ALL_GPUS,):
        devices = ("cuda:0",) * int(ray.available_resources().get("GPU", 0))  # An actor sees only its own.
    if not devices:
        raise MachineError(f"The Ray cluster at {address} has no free GPU. Add one, or use --device sim.")
    catalog = Catalog(store)
    return [ActorPool(device, catalog) for device in devices]
