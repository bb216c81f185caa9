import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from msfd_jax.data.dataset import load_dataset
from msfd_jax.data.sources import Item, Source
from msfd_jax.data.splits import make_splits, separate_copies
from msfd_jax.data.storage import Folder
from msfd_jax.errors import InputError
from msfd_jax.files import write_csv
from tests.data.samples import class_folders, noise, save, write_table


@settings(derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(
        st.tuples(st.sampled_from("abc"), st.integers(0, 60), st.integers(0, 12)), min_size=1, max_size=60
    ),
    grouped=st.booleans(),
    train_share=st.floats(0.05, 1),
    validation=st.floats(0, 0.6),
    seed=st.integers(0, 99),
)
def test_splits_partition_the_set_and_keep_copies_and_groups_together(
    rows, grouped, train_share, validation, seed
):
    items = [
        Item(f"{i}.png", label, f"{i}.png", "", str(group) * grouped)
        for i, (label, _, group) in enumerate(rows)
    ]
    hashes = [str(pixels) for _, pixels, _ in rows]
    source = Source("set", Folder(None), items)
    splits, free, _ = make_splits(source, seed, train_share, validation)
    assert {item.label for item, split in zip(items, splits, strict=True) if split == "train"} == {
        r[0] for r in rows
    }
    separate_copies(source, splits, free, hashes)
    assert set(splits) <= {"train", "val", "test"} | ({""} if grouped else set())
    for keys in (hashes, [item.group for item in items]):
        pairs = {(key, split) for key, split in zip(keys, splits, strict=True) if key and split}
        assert len(pairs) == len(dict(pairs))
    kept = {digest for digest, split in zip(hashes, splits, strict=True) if split}
    assert kept == set(hashes)


@pytest.mark.parametrize(
    ("train_share", "validation", "expected"),
    [(0.8, 0.125, (28, 4, 8)), (0.1, 0, (4, 0, 36)), (0.5, 0.5, (10, 10, 20))],
)
def test_made_splits_are_stratified_and_follow_the_seed(train_share, validation, expected, tmp_path):
    class_folders(tmp_path, ("field",), 40)
    class_folders(tmp_path, ("river",), 80, seed=1)
    data, again, other = (
        load_dataset(tmp_path, train_share=train_share, validation=validation, split_seed=seed)
        for seed in (0, 0, 1)
    )
    counts = [np.bincount(part.labels, minlength=2).tolist() for part in (data.train, data.val, data.test)]
    assert counts == [[count, 2 * count] for count in expected]
    assert data.fingerprint == again.fingerprint != other.fingerprint


def test_a_given_val_split_is_used_folded_or_made(tmp_path):
    paths = list(class_folders(tmp_path / "set"))
    rows = [(f"Images/{path[:-4]}.tif", ["Test", "val", *["train"] * 8][int(path[-5])]) for path in paths]
    splits = write_table(tmp_path / "splits.csv", "path,split", [*rows, ("field/99.tif", "test")])

    def sizes(**options):
        data = load_dataset(tmp_path / "set", splits=splits, **options)
        assert data.test.paths == ("field/00.png", "river/00.png")
        return len(data.train), len(data.val)

    assert sizes(validation=0.5) == (16, 2)
    assert sizes(validation=0) == (18, 0)
    write_table(tmp_path / "splits.csv", "path,split", [row for row in rows if row[1] != "val"])
    assert sizes(validation=0.25) == (12, 4)
    write_table(tmp_path / "splits.csv", "path,split", [("lake/1.tif", "test")])
    with pytest.raises(InputError, match=r"lake/1\.tif.*like field/00\.png"):
        sizes()


def test_a_training_copy_of_a_given_test_image_is_left_out_and_listed(tmp_path):
    class_folders(tmp_path / "train")
    test = class_folders(tmp_path / "test", count=2, seed=1)
    save(tmp_path / "train/field/copy.bmp", test["field/01.png"])
    data = load_dataset(tmp_path)
    assert (len(data.train) + len(data.val), len(data.test)) == (20, 4)
    assert "train/field/copy.bmp (as test/field/01.png in test)" in dict(data.summary)["Copies left out"]


@pytest.fixture
def with_copies(tmp_path):
    """A set of mixed sizes and awkward names in which a third of the images have a copy."""
    for number, name in enumerate(("=1+1", " 河, 流", "-x")):
        for index in range(18):
            pixels = noise((number, index % 14), 64 + index % 14, 70 + number)
            save(tmp_path / "set" / name / f"{index}.png", pixels)
    return tmp_path / "set"


@pytest.mark.parametrize("options", [{}, {"validation": 0}, {"read_test": False}, {"split_seed": 3}])
def test_a_runs_splits_file_gives_the_same_dataset(options, with_copies, tmp_path):
    data = load_dataset(with_copies, **options)
    write_csv(tmp_path / "splits.csv", ("path", "split"), data.assignments)
    moved = shutil.copytree(with_copies, tmp_path / "moved", copy_function=shutil.copy)
    again = load_dataset(moved, splits=tmp_path / "splits.csv", **options | {"split_seed": 7})
    assert len(data.assignments) == 54
    for field in ("fingerprint", "assignments", "preprocessing", "footprint", "class_names"):
        assert getattr(again, field) == getattr(data, field)


def test_tuning_never_opens_test_images_and_splits_the_rest_alike(with_copies):
    tuning, full = load_dataset(with_copies, read_test=False), load_dataset(with_copies)
    for blind, seeing in ((tuning.train, full.train), (tuning.val, full.val)):
        kept = [
            path
            for path, digest in zip(blind.paths, blind.hashes, strict=True)
            if digest not in full.test.hashes
        ]
        assert tuple(kept) == seeing.paths
    assert len(tuning.train) > len(full.train) and not len(tuning.test)
    for path, split in tuning.assignments:
        if split == "test":
            (with_copies / path).write_bytes(b"not an image")
    assert load_dataset(with_copies, read_test=False).fingerprint == tuning.fingerprint


def test_empty_and_small_classes_are_named(tmp_path):
    class_folders(tmp_path)
    save(tmp_path / "pier/0.png", noise(98))
    for name in ("0.png", "1.png"):
        save(tmp_path / "twins" / name, noise(99))
    (tmp_path / "lake").mkdir()
    data = load_dataset(tmp_path)
    assert data.class_names == ("field", "pier", "river", "twins")
    assert Counter(data.train.labels.tolist()) == {0: 7, 1: 1, 2: 7, 3: 2}
    assert dict(data.summary)["Empty classes"].endswith("lake")
    assert dict(data.summary)["Classes without test images"].endswith("pier, twins")


def test_a_class_missing_from_a_given_split_keeps_its_index_or_is_refused(tmp_path):
    class_folders(tmp_path / "train", ("field", "lake", "river"))
    class_folders(tmp_path / "test", ("field", "river"), count=1, seed=1)
    assert load_dataset(tmp_path).test.labels.tolist() == [0, 2]
    shutil.rmtree(tmp_path / "train/river")
    with pytest.raises(InputError, match="no training images of river"):
        load_dataset(tmp_path)
