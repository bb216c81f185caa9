import shutil
import unicodedata
import zipfile

import pytest

from msfd_jax.data import storage
from msfd_jax.data.dataset import load_dataset
from msfd_jax.data.sources import open_source
from msfd_jax.errors import InputError
from tests.data.samples import class_folders, noise, save, write_table, zip_folder

JUNK = [
    "Thumbs.db",
    ".DS_Store",
    "._00.png",
    ".ipynb_checkpoints/00.png",
    "00.tif.aux.xml",
    "00.tfw",
    "README",
]


@pytest.mark.parametrize("zipped", [False, True])
def test_junk_wrappers_and_odd_names_give_the_clean_result(zipped, tmp_path):
    classes = ("bare soil", "forêt", "河流")
    class_folders(tmp_path / "clean", classes)
    root = tmp_path / "messy/download/Images"
    class_folders(root, [unicodedata.normalize("NFD", name) for name in classes])
    (root / "河流/03.png").rename(root / "河流/03.PNG")
    for junk in [root / folder / name for folder in ("", "河流") for name in JUNK] + [
        tmp_path / "messy/__MACOSX/a/0.png"
    ]:
        junk.parent.mkdir(parents=True, exist_ok=True)
        junk.write_text("junk")
    data = load_dataset(
        zip_folder(tmp_path / "messy", tmp_path / "set.ZIP") if zipped else tmp_path / "messy"
    )
    assert data.class_names == classes
    assert data.fingerprint == load_dataset(tmp_path / "clean").fingerprint
    assert "Ignored files" in dict(data.summary)


def test_subfolders_belong_to_their_class(tmp_path):
    class_folders(tmp_path / "field", ("2020", "2021"), count=2)
    class_folders(tmp_path, ("train",), count=3, seed=1)
    save(tmp_path / "preview.png", noise(9))
    with open_source(str(tmp_path)) as source:
        assert [(item.label, item.split) for item in source.items] == [("field", "")] * 4 + [
            ("train", "")
        ] * 3
    assert "preview.png" in dict(source.notes)["Unlabelled images"]


@pytest.mark.parametrize("zipped", [False, True])
def test_split_folders_are_splits_not_classes(zipped, tmp_path):
    for count, name in enumerate(("Test", "valid", "train"), 1):
        class_folders(tmp_path / "top/wrapper" / name, count=count, seed=count)
    data = load_dataset(zip_folder(tmp_path / "top", tmp_path / "set.zip") if zipped else tmp_path / "top")
    assert data.class_names == ("field", "river")
    assert (len(data.train), len(data.val), data.test.paths) == (
        6,
        4,
        ("Test/field/00.png", "Test/river/00.png"),
    )


@pytest.mark.parametrize("zipped", [False, True])
def test_a_labels_file_in_the_folder_gives_labels_and_groups(zipped, tmp_path):
    images = class_folders(tmp_path / "chips", ("a_b", "c"), count=20)
    rows = [
        (path, path[:-7].replace("_", "/"), f"{path[0]}{index // 4}") for index, path in enumerate(images)
    ]
    write_table(tmp_path / "chips/labels.csv", "path,label,group", rows)
    (tmp_path / "chips/c/19.png").unlink()
    data = load_dataset(
        zip_folder(tmp_path / "chips", tmp_path / "set.zip") if zipped else tmp_path / "chips"
    )
    splits = dict(data.assignments)
    assert data.class_names == ("a/b", "c")
    assert len({(group, splits[path]) for path, _, group in rows[:-1]}) == 10
    assert "by group" in dict(data.summary)["Split"]
    assert "c/19.png" in dict(data.summary)["Missing images"]


def test_a_csv_takes_relative_and_absolute_paths_and_names_missing_files(tmp_path):
    images = class_folders(tmp_path)
    rows = [(tmp_path / path if path[-5] in "05" else f"./{path}", path[:5]) for path in images]
    table = write_table(tmp_path / "set.csv", "path,label", rows)
    assert load_dataset(table).assignments == load_dataset(tmp_path).assignments
    shutil.move(tmp_path / "field/01.png", tmp_path / "gone.png")
    with pytest.raises(InputError, match=r"field/01\.png \(line 3\)"):
        load_dataset(table)


@pytest.mark.parametrize("member", ["../evil.png", "a/../../evil.png", "..\\evil.png", "/evil.png"])
def test_a_zip_that_points_outside_itself_is_refused(member, tmp_path):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        archive.writestr(member, b"x")
    with pytest.raises(InputError, match="points outside"):
        load_dataset(tmp_path / "set.zip")


def test_a_zip_past_the_limit_or_damaged_is_refused(tmp_path, monkeypatch):
    class_folders(tmp_path / "set")
    archive = zip_folder(tmp_path / "set", tmp_path / "set.zip")
    content = bytearray(archive.read_bytes())
    content[content.index(b"field/00.png") + 100] ^= 1
    archive.write_bytes(content)
    with pytest.raises(InputError, match=r"field/00\.png is damaged"):
        load_dataset(archive)
    monkeypatch.setattr(storage, "MAX_ZIP_BYTES", 1000)
    with pytest.raises(InputError, match="past the limit"):
        load_dataset(archive)
    archive.write_bytes(content[:500])
    with pytest.raises(InputError, match="truncated"):
        load_dataset(archive)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "holds no images"),
        (["0.png"], "no class folders.*msfd chips"),
        (["river/0.png"], "one class, river"),
        (["train/river/0.png", "test/River/0.png"], "'River' and 'river'"),
        ([f"{number}/0.png" for number in range(1001)], "1,001 classes, past the limit"),
    ],
)
def test_sources_without_usable_classes_are_refused(files, message, tmp_path):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for file in files:
            archive.writestr(file, b"")
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path / "set.zip")


@pytest.mark.parametrize("name", ["", "no/such/folder"])
def test_a_missing_source_is_named(name):
    with pytest.raises(InputError, match=f"'{name}' does not exist"):
        load_dataset(name)
