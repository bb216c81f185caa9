import dataclasses
import hashlib
import io
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from msfd_jax.data import named
from msfd_jax.data.dataset import load_dataset
from msfd_jax.errors import InputError
from msfd_jax.files import read_json
from tests.data.hub import loopback_hub, siri_whu_stand_in
from tests.data.samples import class_folders, noise, pixels_by_path, zip_folder


@pytest.fixture
def use_hub(monkeypatch, tmp_path):
    monkeypatch.setenv("MSFD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"The test would reach {host}")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)

    def use(address):  # as HF_ENDPOINT does when the Hub's client is imported
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)

    return use


def assert_holds(data, images):
    np.testing.assert_equal(pixels_by_path(data.train, data.val, data.test), images)
    assert [data.class_names[label] for label in data.test.labels] == [
        p.split("/")[-2] for p in data.test.paths
    ]


def test_siri_whu_prepares_without_tensorflow_and_then_needs_no_network(use_hub):
    repositories, images = siri_whu_stand_in()
    with loopback_hub(repositories) as address:
        use_hub(address)
        data = load_dataset("tfds:siri_whu", image_size=16)
    assert_holds(data, images)
    assert "tensorflow" not in sys.modules
    assert load_dataset("tfds:siri_whu", image_size=16).fingerprint == data.fingerprint


@pytest.mark.parametrize(("name", "inside"), [("uc_merced", "UCMerced_LandUse/Images"), ("eurosat", "2750")])
def test_zipped_sets_are_checked_and_split_like_a_local_copy(name, inside, tmp_path, use_hub, monkeypatch):
    images = class_folders(tmp_path / "set" / inside)
    content, real = zip_folder(tmp_path / "set", tmp_path / "set.zip").read_bytes(), named.NAMED_SETS[name]
    with loopback_hub({real.repository: {real.file: content, f"Other{real.file}": b""}}) as address:
        use_hub(address)
        with pytest.raises(InputError, match=r"MD5.*data\.source"):
            load_dataset(f"tfds:{name}")
        monkeypatch.setitem(
            named.NAMED_SETS, name, dataclasses.replace(real, md5=hashlib.md5(content).hexdigest())
        )
        data = load_dataset(f"tfds:{name}", image_size=8)
    assert_holds(data, images)
    assert data.fingerprint == load_dataset(tmp_path / "set", image_size=8).fingerprint


@pytest.mark.parametrize("files", [None, {}, {"data/train.parquet": b"not a table"}])
def test_a_missing_or_changed_repository_points_to_a_local_copy(files, use_hub):
    with loopback_hub({"jonathan-roberts1/SIRI-WHU": files}) as address:
        use_hub(address)
        with pytest.raises(InputError, match=r"figshare.*--config\.data\.source="):
            load_dataset("tfds:siri_whu")


@pytest.mark.parametrize("listening", [False, True])
def test_a_hub_that_refuses_or_never_answers_points_to_a_local_copy(listening, use_hub, monkeypatch):
    monkeypatch.setattr(named, "_PATIENCE", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        use_hub(f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(InputError, match=r"did not download.*--config\.data\.source=.*HF_ENDPOINT"):
            load_dataset("tfds:eurosat")


@pytest.mark.parametrize("file_format", ["array_record", "parquet", "tfrecord"])
def test_other_prepared_sets_keep_their_splits(file_format, tmp_path, use_hub, monkeypatch):
    import tensorflow_datasets as tfds
    from tensorboard.summary.writer.record_writer import RecordWriter

    if file_format == "array_record":
        pytest.importorskip("array_record")

    def write_tfrecords(path, iterator):
        with Path(path).open("wb") as file:
            for _, example in iterator:
                RecordWriter(file).write(example)

    monkeypatch.setattr(tfds.core.file_adapters.TfRecordFileAdapter, "write_examples", write_tfrecords)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "prepared"))
    sizes = {"train": 6, "validation": 2, "test": 4}

    class Roofs(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("2.0.0")

        def _info(self):
            features = {
                "photo": tfds.features.Image(),
                "kind": tfds.features.ClassLabel(names=["tin", "a/b"]),
            }
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, dl_manager):
            return {split: self._generate_examples(size) for split, size in sizes.items()}

        def _generate_examples(self, size):
            for index in range(size):
                Image.fromarray(noise((size, index))).save(buffer := io.BytesIO(), "PNG")
                yield index, {"photo": buffer.getvalue(), "kind": index % 2}

    config = tfds.download.DownloadConfig(try_download_gcs=False)
    Roofs(data_dir=tmp_path / "prepared", file_format=file_format).download_and_prepare(
        download_config=config
    )
    data = load_dataset("tfds:roofs", image_size=8)
    for examples, size in zip((data.train, data.val, data.test), sizes.values(), strict=True):
        found = {examples.pixels([i]).tobytes(): data.class_names[c] for i, c in enumerate(examples.labels)}
        assert found == {noise((size, index)).tobytes(): ["tin", "a/b"][index % 2] for index in range(size)}
    with pytest.raises(InputError, match=r"tfds:rofs is not one of uc_merced.*TFDS_DATA_DIR"):
        load_dataset("tfds:rofs")


def test_the_siri_config_downloads_its_data_and_trains(tmp_path):
    flags = ["data.image_size=32", "train.epochs=1"]
    flags += [f"{network}.{key}" for network in ("student", "teacher") for key in ("name=tiny", "weights=")]
    command = [
        sys.executable,
        "-m",
        "msfd_jax.main",
        "--config",
        "configs/siri.py",
        "--workdir",
        tmp_path / "run",
    ]
    with loopback_hub(siri_whu_stand_in()[0]) as address:
        settings = {"HF_ENDPOINT": address, "HF_HUB_OFFLINE": "0", "HF_HOME": str(tmp_path / "hub")}
        done = subprocess.run(
            command + [f"--config.{flag}" for flag in flags],
            env=os.environ | settings | {"MSFD_CACHE": str(tmp_path / "cache")},
            cwd=Path(__file__).parents[2],
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    assert read_json(tmp_path / "run/config.json")["config"]["data"]["source"] == "tfds:siri_whu"
    assert len((tmp_path / "run/predictions.csv").read_text().splitlines()) == 1 + 3 * 2
