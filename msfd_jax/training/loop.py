"""Runs one phase to its end: progress, validation, logs, checkpoints and clean stops."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from tqdm import tqdm

from msfd_jax.errors import InputError
from msfd_jax.training import devices
from msfd_jax.training.checkpoints import Checkpoints, Journal
from msfd_jax.training.methods import Phase
from msfd_jax.training.step import State
from msfd_jax.training.stepper import Stepper

log = logging.getLogger(__name__)

# A checkpoint follows each epoch, unless saving would then take over this share of the time.
SAVING_SHARE = 0.02
# And one comes at least this often, in seconds, however long an epoch is.
LONGEST_UNSAVED = 300


@contextlib.contextmanager
def _deferring_signals() -> Iterator[threading.Event]:
    """Turns a first Ctrl-C, and SIGTERM, into an event. A second Ctrl-C interrupts at once."""
    stop = threading.Event()

    def request(number: int, _: Any) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, request) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _check_finite(metrics: dict[str, np.ndarray], first_step: int) -> None:
    broken = {name: ~np.isfinite(values) for name, values in metrics.items()}
    if (steps := np.flatnonzero(broken["loss"])).size:
        terms = [name.removeprefix("loss/") for name in broken if name != "loss" and broken[name][steps[0]]]
        raise InputError(
            f"The loss is not finite at step {first_step + steps[0]}, in its terms: "
            f"{', '.join(terms) or 'their sum'}. The last good checkpoint is kept. "
            "Lower the learning rate, or check the images for extreme values."
        )


def run_phase(
    phase: Phase,
    stepper: Stepper,
    journal: Journal,
    checkpoints: Checkpoints,
    steps: int,
    validate: Callable[[State], dict[str, float]],
    publish: Callable[[], None],
    started: float,
) -> None:
    """Advances `stepper` to `steps`. `publish` is called after each epoch that is added to `journal`."""
    epochs, started = steps // stepper.epoch_steps, started - journal.seconds
    saved_at, saving_seconds = time.monotonic(), 0.0
    bar = tqdm(
        total=steps,
        initial=stepper.step,
        desc=phase.name,
        bar_format="{desc} {percentage:3.0f}%|{bar}| {n}/{total}{postfix}, {remaining} left",
        smoothing=0,
        disable=not devices.is_leader(),
    )
    with bar, _deferring_signals() as stop:
        while stepper.step < steps:
            first, before = stepper.step, time.monotonic()
            metrics = stepper.advance()
            seconds = time.monotonic() - before
            _check_finite(metrics, first + 1)
            journal.stepping_seconds += seconds
            for name, values in metrics.items():
                journal.sums[name] = sum(values.tolist(), journal.sums.get(name, 0.0))
            speed = (stepper.step - first) * stepper.batch_size / seconds
            bar.set_postfix_str(f"loss {metrics['loss'].mean():.3f}, {speed:.1f} images/s", refresh=False)
            bar.update(stepper.step - first)

            epoch, within = divmod(stepper.step, stepper.epoch_steps)
            if not within:
                accuracies = validate(stepper.state)
                _close_epoch(phase, journal, stepper, accuracies, time.monotonic() - started)
                publish()
                bar.clear()
                scores = "".join(f", {name} {share:.1%} on validation" for name, share in accuracies.items())
                log.info("Epoch %d/%d: loss %.3f%s", epoch, epochs, journal.epochs[-1]["loss"], scores)
                bar.refresh()

            unsaved = time.monotonic() - saved_at
            due = unsaved > LONGEST_UNSAVED or (not within and saving_seconds <= SAVING_SHARE * unsaved)
            stopping, due = devices.on_any_host(stop.is_set(), due)
            if stopping or due or stepper.step == steps:
                journal.seconds = (before := time.monotonic()) - started
                checkpoints.save(stepper.state, journal)
                saving_seconds = (saved_at := time.monotonic()) - before
            if stopping:
                raise KeyboardInterrupt(
                    f"Stopped at step {stepper.step} of {steps}. The same command resumes."
                )
    if devices.on_any_host(stop.is_set())[0]:
        raise KeyboardInterrupt(f"Stopped after step {steps} of {steps}. The same command resumes.")


def _close_epoch(
    phase: Phase, journal: Journal, stepper: Stepper, accuracies: dict[str, float], seconds: float
) -> None:
    names = {f"train_accuracy/{role}": f"train_accuracy/{name}" for role, name in phase.trained.items()}
    journal.epochs.append(
        {
            "phase": phase.name,
            "epoch": stepper.step // stepper.epoch_steps,
            "step": stepper.step,
            **{names.get(name, name): total / stepper.epoch_steps for name, total in journal.sums.items()},
            **{f"val_accuracy/{name}": share for name, share in accuracies.items()},
            "images_per_second": stepper.epoch_steps * stepper.batch_size / journal.stepping_seconds,
            "seconds": seconds,
        }
    )
    journal.sums, journal.stepping_seconds = {}, 0.0
