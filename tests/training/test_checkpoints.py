import subprocess
import sys

# Which of Orbax's abandoned reads and writes end when is a matter of chance, so a stand-in for Orbax makes
# each of their reports at its worst moment.
FAILURE = """
import asyncio, gc, logging, pathlib, sys, threading, time
import numpy as np
from msfd_jax.training.checkpoints import Checkpoints, Journal
from msfd_jax.training.step import State

class Writer(threading.Thread):
    __module__ = "orbax.checkpoint"

    def run(self):
        time.sleep(0.1)
        logging.getLogger("absl").error("A writer failed too.")

class Callback:
    def __del__(self):
        raise RuntimeError("Event loop is closed")

def fail(*_, **__):
    Callback()
    Writer().start()
    late.extend([Callback(), loop.create_future()])
    late[-1].set_exception(ValueError("Another task failed too."))
    raise ValueError("No space left on device")

logging.basicConfig()
logging.getLogger("msfd_jax").setLevel("ERROR")
late, loop, hook = [], asyncio.new_event_loop(), sys.unraisablehook
state = State(np.array(1), {"kernel": np.ones(3)}, {}, ())
checkpoints = Checkpoints(pathlib.Path("phase"))
checkpoints.save(state, Journal())
assert sys.unraisablehook is hook and not logging.getLogger("asyncio").filters

checkpoints._checkpointer.save = checkpoints._checkpointer.restore = fail
try:
    checkpoints.save(state, Journal())
except OSError as error:
    print(error)
late.clear()
gc.collect()

sys.unraisablehook, logging.getLogger("asyncio").filters = hook, []
print("From step", checkpoints.restore(state._replace(step=0))[0].step)
late.clear()
gc.collect()
loop.close()
"""


def test_what_a_failed_save_or_restore_abandons_prints_nothing(tmp_path):
    done = subprocess.run([sys.executable, "-c", FAILURE], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "the disk is full" in done.stdout
    assert "From step 0" in done.stdout
