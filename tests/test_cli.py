import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.runs import SMALL, flags, tinted_folders

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["--config", "sirri"], "siri"),
        (["--config", "siri:papers"], "paper"),
        (["--config.data.source=nowhere"], "nowhere"),
        (["--config.train.epoch=3"], "train.epochs"),
        (["--config.student.name=resnet19"], "resnet18"),
        (["--config.loss.pairs=(1,2)"], "loss.pairs"),
        (["--config.student.weights=missing.safetensors"], "missing.safetensors"),
        (["--config.eval.split=val", "--config.data.validation=0"], "data.validation"),
        (["--config.data.source=damaged"], "001.png"),
        (["--coordinator=127.0.0.1:1"], "--process-count"),
    ],
)
def test_a_mistake_gets_one_line_before_any_compiling(words, named, msfd, tints, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tinted_folders(tmp_path / "damaged") / "河流/001.png").write_bytes(b"\x89PNG")
    status, _, errors = msfd("train", "--config=custom", *flags({**SMALL, "data.source": tints}), *words)
    assert status == 1
    assert errors.splitlines()[-1].startswith("error: ")
    assert named in errors.splitlines()[-1]
    assert "Compiling" not in errors


def _after(code):
    """The top-level modules that a new process has loaded once it has run `code`."""
    script = f"import sys, contextlib\nwith contextlib.suppress(SystemExit):\n {code}\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return {name.partition(".")[0] for name in done.stdout.splitlines()[-1].split()}


def test_help_imports_nothing_heavy():
    assert not {"jax", "numpy"} & _after("from msfd_jax.cli import main; main(['train', '--help'])")


def test_importing_the_trainer_loads_no_optional_part_and_sets_nothing():
    code = (
        "import os, jax; before = dict(os.environ), dict(jax.config.values); from msfd_jax import train; "
        "assert before[0] == dict(os.environ) and before[1].items() <= jax.config.values.items()"
    )
    assert not {"tensorflow_datasets", "rasterio", "onnx", "matplotlib", "sklearn"} & _after(code)


def test_imports_go_one_way():
    allowed = {"losses": set(), "models": set(), "data": set(), "analysis": {"data"}}
    allowed["inference"] = {"models", "data", "analysis"}
    allowed["training"] = {*allowed}
    allowed["studies"] = {*allowed}
    for part, below in allowed.items():
        for file in [*ROOT.glob(f"msfd_jax/{part}.py"), *ROOT.glob(f"msfd_jax/{part}/*.py")]:
            nodes = [
                node for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, ast.ImportFrom)
            ]
            names = [f"{node.module}.{alias.name}".split(".") for node in nodes for alias in node.names]
            used = {name[1] for name in names if name[0] == "msfd_jax"} & allowed.keys()
            assert used <= below | {part}, file


def test_the_bare_command_lists_the_others_and_gives_its_version(msfd, capsys):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert msfd("--version") == (0, f"msfd-jax {version}\n", "")
    with pytest.raises(SystemExit):
        msfd()
    assert "cut labelled chips" in capsys.readouterr().out


def test_the_losses_need_only_jax_and_optax():
    others = {"flax", "jaxtyping", "ml_collections", "orbax", "PIL", "platformdirs", "rasterio", "sklearn"}
    loaded = _after("import msfd_jax; msfd_jax.losses.msfd_loss")
    assert "optax" in loaded and not others & loaded
