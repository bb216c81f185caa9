"""Measuring a command from outside, as its user meets it."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import NamedTuple

import psutil

MSFD = [sys.executable, "-c", "import sys; from msfd_jax.cli import launch; sys.exit(launch())"]


class Finished(NamedTuple):
    seconds: float
    cpu_seconds: float  # of all its threads, in user and kernel code
    peak_bytes: int  # resident
    output: str


def _children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def watch(command: Sequence[object], **environment: str) -> Finished:
    """Runs a command to its end. If it fails, so does the benchmark, with its messages."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as messages:
        start, spent, peak = time.perf_counter(), _children_seconds(), 0
        child = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=messages, env=os.environ | environment
        )
        process = psutil.Process(child.pid)
        while child.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        output.seek(0)
        messages.seek(0)
        if child.returncode:
            sys.exit(messages.read().decode())
        return Finished(seconds, _children_seconds() - spent, peak, output.read().decode())
