import re
from pathlib import Path

import numpy as np
import pytest

from msfd_jax import InputError, load_config
from msfd_jax.config import SETTINGS, checked, flatten, make_config

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("loss.alpha", "0", 0.0),
        ("train.learning_rate", "1e-3", 0.001),
        ("augment.turns", "false", False),
        ("data.bands", "4,3,2", (4, 3, 2)),
        ("data.bands", "5", (5,)),
        ("loss.pairs", "(1,1)", ((1, 1),)),
        ("loss.pairs", "[[3,1],[4,2]]", ((3, 1), (4, 2))),
        ("loss.pairs", "", ()),
        ("data.source", "2024", "2024"),
    ],
)
def test_a_flags_text_takes_its_settings_type(key, text, value):
    found = flatten(make_config({key: text}).to_dict())[key]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("train.epoch", "3", "closest is train.epochs"),
        ("train.epochs", "2.5", "whole number"),
        ("train.epochs", "-1", "0 or more"),
        ("loss.temperature", "0", "above 0"),
        ("loss.alpha", "1e999", "0 or more"),
        ("loss.pairs", "(1,5)", "from 1 to 4"),
        ("loss.function", "print", "in a config file"),
        ("data.bands", "0,1", "from 1"),
        ("method", "msdf", "one of auto, msfd"),
    ],
)
def test_a_wrong_key_or_value_is_named(key, text, message):
    with pytest.raises(InputError, match=message):
        checked(load_config("demo", {key: text}))


def test_the_paper_presets_follow_the_paper():
    for name in ("siri:paper", f"{ROOT}/configs/ucmerced.py:paper"):
        config = checked(load_config(name))
        assert (config.train.batch_size, config.train.learning_rate) == (32, 1e-3)
        assert (config.loss.alpha, config.loss.beta, config.loss.gamma) == (1, 1, 1)
        assert (config.data.train_share, config.data.validation, config.data.scaling) == (0.8, 0, "unit")
        assert config.loss.teacher_gradient
        assert not config.augment.turns


def test_the_manual_lists_every_setting():
    listed = re.findall(r"^\| (`.*?`) \|", (ROOT / "docs/configuration.md").read_text("utf-8"), re.MULTILINE)
    assert set(SETTINGS) <= set(re.findall(r"`(.*?)`", " ".join(listed)))


def test_numpy_values_are_numbers():
    config = make_config({"seed": np.int64(3), "loss.alpha": np.float32(0.5), "data.bands": np.array([2, 1])})
    assert (config.seed, config.loss.alpha, config.data.bands) == (3, 0.5, (2, 1))


def test_a_mistake_in_a_config_file_names_its_line(tmp_path):
    code = "import msfd_jax\ndef get_config():\n    msfd_jax.load_config('demo').train.epoch = 5\n"
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(InputError, match=r"mine\.py, line 3: .*epoch"):
        load_config(str(tmp_path / "mine.py"))
