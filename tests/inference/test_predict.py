import csv
import io
import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from msfd_jax import Classifier, InputError
from msfd_jax.inference.prefetch import prefetched


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture(scope="module")
def classifier(run):
    return Classifier.load(run.folder)


def test_arrays_and_files_in_jax_and_onnx_match_the_plain_network(run, classifier, exported, reference):
    paths = sorted(run.source.glob("*/*.png"))[::3]
    images = [Image.open(path) for path in paths]
    small = np.stack([image.resize((32, 32), Image.BILINEAR) for image in images])
    expected = reference(run.card, run.variables, small)
    assert len(set(expected.argmax(axis=1))) == 3
    for model in (classifier, Classifier.load(exported)):
        assert model.class_names == ("=1+1", "forest", "河流")
        for given in (
            paths,
            np.array(list(map(str, paths))),
            np.stack(images),
            map(np.asarray, images),
            small,
        ):
            np.testing.assert_allclose(model.predict(given), expected, atol=1e-5)
        np.testing.assert_allclose(model.predict(str(paths[0])), expected[:1], atol=1e-5)
        for count in (0, 1, 2, 16, 17, 35):
            np.testing.assert_allclose(model.predict_prepared(small[:count]), expected[:count], atol=1e-5)
        assert model.predict([]).shape == (0, 3)


def test_a_new_count_does_not_compile(classifier, caplog):
    pixels = np.zeros((40, 32, 32, 3), np.uint8)
    for count in (1, 2, 40):
        classifier.predict_prepared(pixels[:count])
    with jax.log_compiles():
        for count in range(1, 40):
            classifier.predict_prepared(pixels[:count])
    assert "ompil" not in caplog.text


@pytest.mark.parametrize(
    ("images", "words"),
    [
        (np.zeros((1, 32, 32, 3), np.uint16), "uint16.*uint8"),
        (np.zeros((1, 32, 32, 3), np.float32), "float32.*uint8"),
        (np.zeros((1, 32, 32, 5), np.uint8), "5 bands.*takes 3"),
        (np.zeros((32, 32, 3), np.uint8), "single image in a list"),
        (["absent.png"], "absent.png"),
    ],
)
def test_wrong_input_is_named(classifier, images, words):
    with pytest.raises(InputError, match=words):
        classifier.predict(images)


def test_an_endless_stream_is_read_only_a_little_ahead(classifier):
    counter = itertools.count()
    stream = classifier.predict_each(np.zeros((32, 32, 3), np.uint8) for _ in counter)
    assert len(list(itertools.islice(stream, 100))) == 100
    assert next(counter) <= 100 + 19 * classifier.batch_size


def test_prefetching_keeps_the_order():
    assert list(prefetched(sum, itertools.batched(range(7), 3))) == [3, 12, 6]


def test_the_command_labels_folders_and_keeps_names_as_text(run, exported, msfd, tmp_path):
    status, out, err = msfd("predict", exported, run.source)
    assert (status, err, len(rows(out))) == (0, "", 120)
    shown = {"=1+1": "'=1+1", "forest": "forest", "河流": "河流"}
    assert all(row["prediction"] == shown[Path(row["path"]).parent.name] for row in rows(out))
    assert msfd("predict", exported, run.source, "--output", tmp_path / "a.csv")[:2] == (0, "")
    assert (tmp_path / "a.csv").read_bytes() == out.encode("utf-8-sig")


def test_a_bad_file_is_named_and_costs_no_other_row(run, exported, msfd, tmp_path):
    folder = shutil.copytree(run.source / "forest", tmp_path / "forest")
    (folder / "07.png").write_bytes(b"")
    (folder / "._08.png").write_bytes(b"junk")
    Image.fromarray(np.zeros((8, 8), np.uint16)).save(folder / "heights.png")
    status, _, err = msfd("predict", exported, folder, "--output", tmp_path / "a.csv")
    assert status == 1 and "07.png is empty" in err and "heights.png has uint16" in err and "2 of 41" in err
    assert len(rows((tmp_path / "a.csv").read_text())) == 39
    status, out, err = msfd("predict", exported, folder / "07.png")
    assert (status, out) == (1, "") and err.startswith("error:") and "07.png is empty" in err


def test_no_input_is_overwritten(run, exported, msfd, tmp_path):
    image = shutil.copy(run.source / "forest/00.png", tmp_path / "image.csv")
    for output in (image, exported, run.folder / "splits.csv"):
        before = output.read_bytes()
        assert msfd("predict", exported, image, "--output", output)[0] == 1
        assert output.read_bytes() == before


def test_a_failure_midway_leaves_the_old_table(run, exported, msfd, tmp_path, monkeypatch):
    calls = itertools.count()

    def answers(_, pixels):
        if next(calls) >= 20:
            raise MemoryError
        return np.ones((len(pixels), 3))

    monkeypatch.setattr(Classifier, "predict_prepared", answers)
    (output := tmp_path / "a.csv").write_text("old")
    status, _, err = msfd("predict", exported, run.source, "--output", output)
    assert status == 1 and "Memory ran out" in err
    assert output.read_text() == "old" and len(list(tmp_path.iterdir())) == 1


def test_an_onnx_model_needs_no_heavy_library(run, exported):
    script = "import sys; from msfd_jax import cli; cli.main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "predict", exported, run.source / "forest/00.png"]
    *table, modules = subprocess.check_output(command, text=True).splitlines()
    assert table[1].split(",")[1] == "forest"
    assert not {"jax", "flax", "onnx", "rasterio", "matplotlib", "scipy"} & set(modules.split())


def test_a_whole_scene_gets_one_warning_that_points_to_map(exported, msfd, tmp_path):
    Image.new("RGB", (80, 80)).save(tmp_path / "finer.tif")
    Image.new("RGB", (400, 300)).save(tmp_path / "frame.jpg")
    assert "msfd map" not in msfd("predict", exported, tmp_path)[2]
    for name in ("a.tif", "b.tif"):
        Image.new("RGB", (400, 300)).save(tmp_path / name)
    status, out, err = msfd("predict", exported, tmp_path)
    assert (status, len(rows(out)), err.count("msfd map")) == (0, 4, 1)
    assert "400×300 pixels, and the training images were 40×40" in err
