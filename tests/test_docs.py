"""The commands and examples of README.md and docs/, read from those pages."""

import argparse
import ast
import importlib
import pkgutil
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pyogrio.raw
import pytest
import shapely

from msfd_jax import cli, config, train
from msfd_jax.studies.design import Study
from msfd_jax.training import plan
from tests.runs import SMALL, TINTS
from tests.scenes import NORTH, UTM, WEST, write_scene

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(language):
    return [code for page in PAGES.values() for kind, code in FENCE.findall(page) if kind == language]


SPANS = [span for page in PAGES.values() for span in re.findall(r"`([^`]+)`", FENCE.sub("", page))]
LINES = [line for code in blocks("sh") for line in code.replace("\\\n", " ").splitlines()]


def commands(start):
    """The words after the pattern `start`, in each line of a shell block or inline code that has it."""
    found = (re.match(rf"(?:srun |\w+=\S+ )*(?:\.venv/bin/)?{start} (.*)", text) for text in LINES + SPANS)
    return [shlex.split(match[1], comments=True) for match in found if match]


def msfd_commands():
    """Whole ones: prose also names commands and their flags alone, as in `msfd export --int8`."""
    every = commands("msfd") + [["train", *words] for words in commands(r"python -m msfd_jax\.main")]
    whole = (w for w in every if w[1:] and (w[1].startswith("--config") or not w[1].startswith("-")))
    return list(dict.fromkeys(map(tuple, whole)))


def module(command):
    return importlib.import_module(f"msfd_jax.commands.{command}")


def check_study(study, workdir, overrides, sets=(), variants=()):
    for run in study.runs(sets, variants):
        study.config(run, workdir, overrides)


@pytest.mark.parametrize("words", msfd_commands(), ids=" ".join)
def test_a_command_parses_and_its_config_is_valid(words, msfd, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **__: pytest.fail("It joins no hosts."))
    monkeypatch.setattr("msfd_jax.training.devices.join_hosts", lambda *_: None)
    monkeypatch.setattr("msfd_jax.training.run.train", lambda settings, _: plan.check_networks(settings))
    monkeypatch.setattr("msfd_jax.studies.run.run_study", check_study)
    if words[0] not in ("train", "study"):
        monkeypatch.setattr(module(words[0]), "run", lambda _: None)
    status, _, errors = msfd(*words)
    assert status == 0, errors


def write_survey(path):
    """Stripes in the colours of `tints`, each 128 px wide."""
    stripes = np.repeat([list(TINTS.values())], 128, axis=1)
    pixels = np.random.default_rng(0).normal(stripes, 20, (128, 384, 3))
    return write_scene(path, pixels.clip(0, 255).astype(np.uint8))


def write_labels(path, field, layer):
    boxes = [shapely.box(WEST + left, NORTH - 128, WEST + left + 128, NORTH) for left in (0, 128, 256)]
    options = {"layer": layer, "crs": UTM, "geometry_type": "Polygon"}
    pyogrio.raw.write(path, shapely.to_wkb(boxes), [np.array(list(TINTS))], [field], **options)
    return path


def test_the_commands_that_use_a_model_or_cut_chips_run(msfd, tints, tmp_path, monkeypatch):
    """Each keeps its flags and its output, and has small stand-ins for the inputs that it names."""
    monkeypatch.chdir(tmp_path)
    run, exported, survey = Path("run"), Path("run.onnx"), write_survey(Path("scene.tif"))
    train(config.load_config("custom", {**SMALL, "data.source": tints}), run)
    assert msfd("export", run, "--output", exported)[0] == 0
    stand_ins = {
        "model": lambda args: exported if args.model.suffix == ".onnx" else run,
        "paths": lambda _: [tints],
        "source": lambda _: str(tints),
        "images": lambda _: str(tints),
        "splits": lambda _: str(run / "splits.csv"),
        "scenes": lambda _: [survey],
        "labels": lambda args: write_labels(Path(args.labels.name), args.field, args.layer),
        "output": lambda args: Path("output", args.output.name),
    }

    for words in (words for words in msfd_commands() if words[0] not in ("train", "study")):

        def run_small(args, real=module(words[0]).run):  # noqa: B008
            for name in stand_ins.keys() & {name for name, value in vars(args).items() if value}:
                setattr(args, name, stand_ins[name](args))
            real(args)
            assert args.output is None or args.output.exists()

        Path("output").mkdir()
        with monkeypatch.context() as patch:
            patch.setattr(module(words[0]), "run", run_small)
            status, _, errors = msfd(*words)
        assert status == 0, (words, errors)
        shutil.rmtree("output")


def test_every_command_is_documented_and_every_one_named_exists():
    assert {words[0] for words in msfd_commands()} == cli.COMMANDS.keys()
    assert {words[0] for words in commands("msfd")} <= {*cli.COMMANDS, "--help", "COMMAND"}


def test_the_flags_and_settings_in_prose_exist():
    parser = argparse.ArgumentParser(conflict_handler="resolve")
    for command in cli.COMMANDS:
        module(command).add_arguments(parser)
    scripts = "".join(path.read_text("utf-8") for path in ROOT.glob("benchmarks/*.py"))
    known = set(re.findall(r"--[\w-]+", parser.format_help() + scripts))
    groups = "|".join({key.partition(".")[0] for key in config.SETTINGS if "." in key})
    for span in SPANS:
        if span.startswith(("--", "msfd ")):
            assert set(re.findall(r"--[\w-]+", span)) <= known, span
        keys = re.findall(r"--config\.([a-z_.]+)", span)
        keys += re.findall(rf"^((?:{groups})\.(?!py$|onnx$)\w+)(?:=|$)", span)
        assert set(keys) <= config.SETTINGS.keys(), span


def test_the_targets_extras_and_scripts_exist():
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    assert {words[0] for words in commands("make")} <= set(targets)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    for names in re.findall(r"\.\[([\w,]+)\]", "\n".join(LINES + SPANS)):
        assert set(names.split(",")) <= extras.keys()
    for script, *words in commands(r"python(?= (?:benchmarks|examples)/)"):
        source = (ROOT / script).read_text("utf-8")
        assert all(f'"{flag}"' in source for flag in re.findall(r"--(?!help)[\w-]+", " ".join(words))), script


@pytest.mark.parametrize(
    "code", blocks("python"), ids=lambda code: code.strip().splitlines()[-1].strip()[:40]
)
def test_a_python_example_names_what_exists_and_a_config_file_loads(code, tmp_path):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("msfd_jax"):
            exec(ast.unparse(node), {})
        elif isinstance(node, ast.Attribute) and re.fullmatch(r"msfd_jax[\w.]+", ast.unparse(node)):
            pkgutil.resolve_name(ast.unparse(node))
    if "def get_config" in code:
        (file := tmp_path / "example.py").write_text(code, "utf-8")
        if isinstance(loaded := config.run_file(str(file)), Study):
            check_study(loaded, tmp_path, {})
        else:
            config.checked(loaded)


def test_the_links_between_pages_lead_somewhere():
    for path, page in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", page)):
            file = path.parent / (target or path.name)
            assert file.exists(), (path.name, target)
            headings = re.findall(r"^#+ (.*)", PAGES.get(file.resolve(), ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, (path.name, target, anchor)
