"""The front door for this machine's devices and worker processes. It loads neither NumPy nor CUDA."""

from harness.backends.choice import holding_gpu, resolve_device, resolve_devices
from harness.workers.cluster.needs import lacking_on_nodes
from harness.workers.pool import Pool
from harness.workers.process import Job, Reply

__all__ = ["Job", "Pool", "Reply", "holding_gpu", "lacking_on_nodes", "resolve_device", "resolve_devices"]
