"""The commands that open docs/maps.md, with a smaller survey and network."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import rasterio

from msfd_jax.data.synthetic import draw_landscape

ROOT, SIDE = Path(__file__).parents[1], 1024
SMALLER = {
    "train": "--config.student.name=tiny --config.student.weights= --config.data.image_size=32 "
    "--config.train.epochs=5 --config.train.learning_rate=0.01",
    "export": "--max-loss 100",
}


def test_four_band_tiles_and_polygons_become_a_true_map(msfd, tmp_path, monkeypatch):
    block = re.search("```sh\n(.*?)```", (ROOT / "docs/maps.md").read_text(encoding="utf-8"), re.S)[1]
    (_, script, folder), *commands = map(shlex.split, block.splitlines())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [script, folder, str(SIDE)])
    runpy.run_path(str(ROOT / script), run_name="__main__")
    for _, name, *words in commands:
        status, _, errors = msfd(name, *words, *SMALLER.get(name, "").split())
        assert status == 0, errors

    with rasterio.open("landuse.tif") as made:
        assert made.bounds == (500_000, 5_000_000 - 2 * SIDE, 500_000 + 2 * SIDE, 5_000_000)
        mapped = np.array(["fields", "forest", "housing", "industry", "water"])[made.read(1)]
    truth = np.array(["fields", "forest", "housing", "industry", "roads", "water"])[draw_landscape(SIDE)[1]]
    assert np.mean(mapped == truth) > 0.5  # the largest class covers under a third
