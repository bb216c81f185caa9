"""Real training processes: killed, stopped, out of disk, and spread over devices and hosts.

MSFD_KILLS=20 pytest tests/training/test_processes.py -k killed -s     is the long version.
"""

import collections
import itertools
import os
import random
import shlex
import shutil
import signal
import subprocess
import time

import jax
import numpy as np
import pytest

from msfd_jax import files
from tests.runs import assert_same_run, command, history, weights

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="compares runs on CPU devices")


def start(words, devices=2):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.Popen(words, stderr=subprocess.PIPE, text=True, env=environment)


def finish(words, devices=2):
    errors = (process := start(words, devices)).communicate()[1]
    assert process.returncode == 0, errors
    return errors


def wait_for(process, text):
    return any(text in line for line in process.stderr)


def isolated(flags, script):
    """A command that runs `script` in namespaces of its own."""
    words = ["unshare", "--map-root-user", *flags]
    if not shutil.which("unshare") or subprocess.run([*words, "true"], capture_output=True).returncode:
        pytest.skip("needs Linux namespaces")
    return [*words, "bash", "-ec", script]


def assert_alike(folder, other):
    """Adam turns the rounding of a gradient near 0 into a whole step, so single weights may differ."""
    for ours, theirs in zip(history(folder), history(other), strict=True):
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=2e-2 if ours["epoch"] > 1 else 1e-4)
    ours, theirs = (
        np.concatenate([x.ravel() for _, x in sorted(weights(f).items())]) for f in (folder, other)
    )
    assert np.median(np.abs(ours - theirs)) < 1e-3


@pytest.mark.parametrize("method", ["msfd", "born_again"])
def test_a_killed_run_resumes_to_the_same_bits(method, unbroken, tints, tmp_path):
    rng, left, landed = random.Random(0), int(os.environ.get("MSFD_KILLS", 1)), []
    moments = itertools.cycle(("saving", "training", "any time"))
    for attempt in itertools.count():
        words = command(tints, folder := tmp_path / str(attempt), {"method": method})
        while left and not (folder / "results.json").exists():
            with start(words) as process:
                if (moment := next(moments)) == "any time":
                    time.sleep(rng.uniform(0, 10))
                elif wait_for(process, "Epoch") and moment == "training":
                    time.sleep(rng.uniform(0, 1))
                while moment == "saving" and process.poll() is None:
                    if any(folder.glob("checkpoints/*/*tmp*")):
                        time.sleep(rng.uniform(0, 0.02))
                        break
                    time.sleep(0.002)
                process.kill()
            assert process.returncode in (0, -signal.SIGKILL)
            if process.returncode:
                left -= 1
                landed.append(moment)
        finish(words)
        assert_same_run(folder, unbroken(method))
        if not left:
            break
    print(f"{method}: {attempt + 1} runs, killed at {collections.Counter(landed)}")


def test_a_stopped_run_resumes_on_other_devices_and_trains_alike(unbroken, tints, tmp_path):
    with start(command(tints, tmp_path), devices=8) as process:
        assert wait_for(process, "Devices: 8")
        assert wait_for(process, "Epoch 1")
        process.terminate()
        assert "The same command resumes" in process.stderr.read()
    assert process.returncode == 130
    assert "Resuming" in finish(command(tints, tmp_path), devices=1)
    assert files.read_json(tmp_path / "results.json")["devices"] == 1
    assert_alike(tmp_path, unbroken())


def test_a_full_disk_is_named_and_the_run_resumes(unbroken, tints, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    train, disk, copy = shlex.join(command(tints, disk / "run")), shlex.quote(str(disk)), tmp_path / "copy"
    script = f"""
        mount -t tmpfs -o size=3m none {disk}
        if {train}; then exit 1; fi
        mount -o remount,size=50m {disk}
        {train}
        cp -r {disk}/run {shlex.quote(str(copy))}
    """
    errors = finish(isolated(["--mount"], script))
    assert "the disk is full" in errors
    assert "Resuming" in errors
    assert "Traceback" not in errors
    assert_same_run(copy, unbroken())


def test_two_hosts_train_as_one_does(unbroken, tints, tmp_path):
    if not shutil.which("ip"):
        pytest.skip("needs iproute2")
    train = shlex.join([*command(tints, tmp_path), "--coordinator=127.0.0.1:7000", "--process-count=2"])
    script = (
        f"ip link set lo up; hostname localhost; {train} --process-id=1 & {train} --process-id=0; wait $!"
    )
    assert "2 × cpu on 2 hosts" in finish(isolated(["--net", "--uts"], script), devices=1)
    assert_alike(tmp_path, unbroken())
