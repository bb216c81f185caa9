import errno
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from msfd_jax.data import cache, examples
from msfd_jax.data.dataset import load_dataset
from msfd_jax.errors import InputError
from tests.data.samples import class_folders, noise, pixels_by_path, save


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.setenv("MSFD_CACHE", str(tmp_path / "cache"))
    return class_folders(tmp_path / "set")


def loaded(tmp_path, **options):
    data = load_dataset(tmp_path / "set", image_size=8, **options)
    return pixels_by_path(data.train, data.val, data.test)


def entries(tmp_path):
    return [path for path in (tmp_path / "cache/decoded").iterdir() if path.suffix != ".lock"]


def test_a_second_load_uses_the_cache_unless_settings_differ(images, tmp_path, monkeypatch):
    loaded(tmp_path)
    np.testing.assert_equal(loaded(tmp_path, bands=(3, 2, 1)), {p: i[..., ::-1] for p, i in images.items()})
    monkeypatch.setattr(examples, "decode", None)
    np.testing.assert_equal(loaded(tmp_path, split_seed=1), images)


def test_a_file_changed_after_caching_is_decoded_again(images, tmp_path):
    loaded(tmp_path)
    before = (path := tmp_path / "set/river/04.png").stat()
    images["river/04.png"] = noise(99)
    os.utime(save(path, noise(99)), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    np.testing.assert_equal(loaded(tmp_path), images)
    assert len(entries(tmp_path)) == 1


@pytest.mark.parametrize("damage", ["empty", "truncate", "flip", "extend"])
def test_a_damaged_cache_is_rebuilt(damage, images, tmp_path):
    loaded(tmp_path)
    (entry,) = entries(tmp_path)
    good = entry.read_bytes()
    flipped = good[:100] + bytes([good[100] ^ 1]) + good[101:]
    entry.write_bytes({"empty": b"", "truncate": good[:-500], "flip": flipped, "extend": good + b"x"}[damage])
    np.testing.assert_equal(loaded(tmp_path), images)
    assert entry.read_bytes() == good


def test_a_disk_that_fills_gives_a_clear_error_and_leaves_nothing(images, tmp_path, monkeypatch):
    def filling(*arguments):
        yield np.zeros(100, np.uint8)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"No space left.*MSFD_CACHE"):
        patch.setattr(cache, "_compute", filling)
        loaded(tmp_path)
    assert not entries(tmp_path)
    np.testing.assert_equal(loaded(tmp_path), images)


def test_clearing_the_cache_does_not_disturb_a_run(images, tmp_path):
    train = load_dataset(tmp_path / "set", image_size=8).train
    shutil.rmtree(tmp_path / "cache")
    np.testing.assert_equal(train.pixels([2, 0, 2]), [images[train.paths[index]] for index in (2, 0, 2)])


def test_entries_unused_for_a_month_are_removed(images, tmp_path):
    loaded(tmp_path)
    (old,) = entries(tmp_path)
    os.utime(old, (0, 0))
    loaded(tmp_path, bands=(1,))
    assert len(entries(tmp_path)) == 1 and not old.exists()


def test_processes_share_one_entry_and_import_nothing_heavy(images, tmp_path):
    program = (
        "import sys; from msfd_jax.data.dataset import load_dataset;"
        "data = load_dataset(sys.argv[1], image_size=8, train_share=1, validation=0);"
        "print(data.train.pixels(range(20)).sum());"
        "print(*{'jax', 'rasterio', 'scipy', 'tensorflow_datasets'} & set(sys.modules))"
    )
    runs = [
        subprocess.Popen([sys.executable, "-c", program, tmp_path / "set"], stdout=subprocess.PIPE)
        for _ in "abc"
    ]
    assert [int(run.communicate()[0]) for run in runs] == [np.sum(list(images.values()))] * 3
    assert len(entries(tmp_path)) == 1
