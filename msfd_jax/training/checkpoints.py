"""A phase's Orbax checkpoints: its state, and the log that goes with it."""

import contextlib
import dataclasses
import json
import logging
import shutil
import sys
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from msfd_jax.errors import InputError
from msfd_jax.training import devices
from msfd_jax.training.step import State

log = logging.getLogger(__name__)

# The one before the newest is there in case the newest is damaged.
KEPT = 2
# Seconds, for a writer that outlives a failed save. It may be waiting for a host that has gone.
LONGEST_WAIT = 30


@dataclasses.dataclass
class Journal:
    """What a phase has logged, up to a step."""

    epochs: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    sums: dict[str, float] = dataclasses.field(default_factory=dict)
    """Of each metric, over the unfinished epoch's steps."""
    stepping_seconds: float = 0.0
    """Spent on those steps."""
    seconds: float = 0.0
    """Spent on the phase."""


def _checksum(state: State, journal: dict[str, Any]) -> int:
    """Orbax notices missing files, but not every changed byte."""
    checksum = zlib.crc32(json.dumps(journal).encode())
    for leaf in jax.tree.leaves(state):
        checksum = zlib.crc32(np.ascontiguousarray(leaf).data, checksum)
    return checksum


class Checkpoints:
    """States go in and come out as host arrays, so they resume on any number of devices and hosts."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        # Weights hardly compress, and trying takes longer than writing them.
        handler = ocp.CompositeCheckpointHandler(
            state=ocp.PyTreeCheckpointHandler(use_compression=False), notes=ocp.JsonCheckpointHandler()
        )
        self._checkpointer = ocp.Checkpointer(handler)

    def _steps(self) -> list[int]:
        return sorted(
            (int(path.name) for path in self._folder.glob("*") if path.name.isdigit()), reverse=True
        )

    def _keep_only(self, steps: list[int]) -> None:
        """Also clears what an interrupted save left behind."""
        devices.on_any_host(False)
        for path in self._folder.glob("*") if devices.is_leader() else ():
            if path.name not in map(str, steps):
                shutil.rmtree(path, ignore_errors=True)
        devices.on_any_host(False)

    def save(self, state: State, journal: Journal) -> None:
        state, entries = jax.device_get(state), dataclasses.asdict(journal)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((state.params, state.batch_stats))):
            raise InputError(
                f"The weights are no longer finite at step {state.step}. Lower train.learning_rate."
            )
        notes = {"journal": entries, "checksum": _checksum(state, entries)}
        content = ocp.args.Composite(state=ocp.args.PyTreeSave(state), notes=ocp.args.JsonSave(notes))
        try:
            with _quiet():
                self._checkpointer.save(self._folder / str(state.step), args=content)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            cause = (
                "the disk is full" if "No space left" in str(error) else str(error).partition("\n")[0][:200]
            )
            raise OSError(
                f"A checkpoint could not be written to {self._folder}: {cause}. Once there is room, the same "
                "command resumes from the one before."
            ) from error
        self._keep_only(self._steps()[:KEPT])

    def restore(self, initial: State) -> tuple[State, Journal]:
        """The newest sound checkpoint or, without one, `initial`."""
        content = ocp.args.Composite(state=ocp.args.PyTreeRestore(initial), notes=ocp.args.JsonRestore())
        steps = self._steps()
        for index, step in enumerate(steps):
            path = self._folder / str(step)
            try:
                with _quiet():
                    found = self._checkpointer.restore(path, args=content)
                if _checksum(found.state, found.notes["journal"]) != found.notes["checksum"]:
                    raise ValueError("its checksum differs")
            except (PermissionError, MemoryError):
                raise
            except Exception as error:  # Damage shows as errors of many kinds, down to bare ones.
                log.warning("%s is damaged (%s).", path, str(error).partition("\n")[0][:100])
                continue
            self._set_aside(steps[:index])
            return found.state, Journal(**found.notes["journal"])
        if len(steps) > 1:  # Several failures at once are more likely the disk's or a library's.
            raise InputError(
                f"No checkpoint in {self._folder} can be read, and nothing was changed. Try again, with the "
                "library versions in config.json, or delete that folder to start this phase anew."
            )
        self._set_aside(steps)
        return initial, Journal()

    def _set_aside(self, steps: list[int]) -> None:
        """Moves unreadable checkpoints out of the way. They are kept, in case the fault was not theirs."""
        devices.on_any_host(False)
        for step in steps if devices.is_leader() else ():
            target = self._folder.with_name(f"{self._folder.name}-{step}.damaged")
            shutil.rmtree(target, ignore_errors=True)
            (self._folder / str(step)).rename(target)
        self._keep_only(self._steps())


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Leaves the error that Orbax raises as the only report of a failure.

    Orbax raises at the first read or write that fails, and abandons the others. They would each print a
    traceback, before or after the error arrives here: from Orbax's threads, from asyncio when it collects
    their tasks, and from TensorStore's threads when they find their event loop closed.
    """

    def is_other_news(record: logging.LogRecord) -> bool:
        return "exception was never retrieved" not in str(record.msg)

    logger, hook, threads = logging.getLogger("absl"), sys.unraisablehook, set(threading.enumerate())
    disabled, logger.disabled = logger.disabled, True
    logging.getLogger("asyncio").addFilter(is_other_news)
    sys.unraisablehook = lambda e: None if str(e.exc_value) == "Event loop is closed" else hook(e)
    try:
        yield
        # After a failure these two stay, because what they hide cannot be waited for.
        logging.getLogger("asyncio").removeFilter(is_other_news)
        sys.unraisablehook = hook
    except Exception:
        for thread in set(threading.enumerate()) - threads:
            if type(thread).__module__.startswith("orbax"):
                threading.Thread.join(thread, LONGEST_WAIT)  # Their own `join` raises their error again.
        raise
    finally:
        logger.disabled = disabled
