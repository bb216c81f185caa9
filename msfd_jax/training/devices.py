"""The devices and hosts that share a run, and the arithmetic that suits them."""

import contextlib
import importlib.util
import logging
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from msfd_jax.errors import InputError

log = logging.getLogger(__name__)


def join_hosts(coordinator: str | None, process_count: int | None, process_id: int | None) -> None:
    """Joins the other hosts at `coordinator` or, without one, those of the Slurm job or TPU pod."""
    try:
        jax.distributed.initialize(
            coordinator,
            process_count,
            process_id,
            # Left to itself, JAX listens on every interface and asks cloud metadata servers where it is.
            coordinator_bind_address=coordinator,
            cluster_detection_method="deactivate" if coordinator else None,
        )
    except ValueError as error:
        raise InputError(
            f"The other hosts were not found ({error}). Give --coordinator, --process-count and --process-id."
        ) from error


def is_leader() -> bool:
    """Whether this is the one host that writes the run folder."""
    return jax.process_index() == 0


def on_any_host(*flags: bool) -> Sequence[bool]:
    """Each flag, true if it is on any host. Every host must call this, and waits for the others."""
    if jax.process_count() == 1:
        return flags
    return multihost_utils.process_allgather(np.array(flags)).any(axis=0).tolist()


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def choose_precision(setting: str) -> str:
    """`auto` is bfloat16 wherever the hardware multiplies it natively."""
    if setting != "auto":
        return setting
    flags = ""
    with contextlib.suppress(OSError):
        flags = Path("/proc/cpuinfo").read_text()
    before_ampere = str(getattr(jax.local_devices()[0], "compute_capability", ""))[:2] in ("5.", "6.", "7.")
    lacking = "avx512_bf16" not in flags if on_cpu() else before_ampere
    return "float32" if on_any_host(lacking)[0] else "bfloat16"


def make_mesh(batch_size: int) -> Mesh:
    """One `data` axis, over as many of each host's devices as divide the batch."""
    hosts = jax.process_count()
    if batch_size % hosts:
        raise InputError(f"train.batch_size is {batch_size}, and must be a multiple of the {hosts} hosts.")
    each = max(count for count in range(1, jax.local_device_count() + 1) if batch_size % (count * hosts) == 0)
    if each < jax.local_device_count():
        log.warning("Some devices stay idle: train.batch_size is not a multiple of %d.", jax.device_count())
    if on_cpu() and shutil.which("nvidia-smi"):
        plugin = importlib.util.find_spec("jax_plugins")
        remedy = "Check its driver and JAX_PLATFORMS" if plugin else "Install this package's `cuda` extra"
        log.warning("This machine has an NVIDIA driver, but JAX sees only the CPU. %s.", remedy)
    return Mesh(np.array([jax.local_devices(host)[:each] for host in range(hosts)]).ravel(), "data")


def sharding(mesh: Mesh, *axes: str | None) -> NamedSharding:
    """With no axes, a copy on every device."""
    return NamedSharding(mesh, PartitionSpec(*axes))


def replicate(tree: Any, mesh: Mesh) -> Any:
    """Puts host arrays, which must be equal on all hosts, on every device."""
    return jax.tree.map(lambda x: distribute(np.asarray(x), np.array, sharding(mesh)), tree)


def distribute(
    keys: np.ndarray, read: Callable[[np.ndarray], np.ndarray], layout: NamedSharding
) -> jax.Array:
    """`read(keys)` as one sharded array, for which this host reads only its own devices' keys."""
    places = layout.addressable_devices_indices_map(keys.shape)
    parts = [jax.device_put(read(keys[index]), device) for device, index in places.items()]
    return jax.make_array_from_single_device_arrays(keys.shape + parts[0].shape[keys.ndim :], layout, parts)
