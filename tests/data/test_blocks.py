import itertools

import pytest
from rasterio import Affine, warp

from msfd_jax.data.dataset import load_dataset
from msfd_jax.data.storage import Folder
from tests.data.samples import noise, save_raster, write_table

UTM = "EPSG:32633"


def write_chips(root, positions):
    """Writes 8-pixel chips of 80 m at {path: (column, row)}, in units of a chip."""
    for seed, (path, (column, row)) in enumerate(positions.items()):
        transform = Affine(10, 0, 300_000 + 80 * column, 0, -10, 6_000_000 - 80 * row)
        save_raster(root / path, noise(seed), crs=UTM, transform=transform)
    return positions


def grid(side, stride):
    cells = itertools.product(range(side), repeat=2)
    return {f"{'ab'[2 * x // side]}/{x}_{y}.tif": (x * stride, y * stride) for x, y in cells}


def pairs_across_splits(data, positions, distance):
    return [
        (one, other)
        for (one, split), (other, other_split) in itertools.combinations(data.assignments, 2)
        if split != other_split
        and all(abs(a - b) <= distance for a, b in zip(positions[one], positions[other], strict=True))
    ]


def test_clusters_of_adjoining_chips_stay_whole(tmp_path):
    cells = itertools.product(range(12), range(3), range(2))
    positions = write_chips(
        tmp_path, {f"{'ab'[n % 2]}/{n}_{x}{y}.tif": (7.3 * n + x, y) for n, x, y in cells}
    )
    data = load_dataset(tmp_path)
    assert "spatial block" in dict(data.summary)["Split"]
    assert (len(data.train), len(data.val), len(data.test)) == (48, 12, 12)
    assert not pairs_across_splits(data, positions, 1)
    assert data.footprint.ground_size == pytest.approx(10, rel=1e-3)
    assert load_dataset(tmp_path, read_test=False).assignments == data.assignments


def test_a_tiled_scene_is_cut_into_blocks_and_loses_no_chip(tmp_path):
    positions = write_chips(tmp_path, grid(12, 1))
    data = load_dataset(tmp_path, validation=0)
    assert len(data.assignments) == 144 and 20 <= len(data.test) <= 40
    neighbours = 2 * 12 * 11 + 2 * 11 * 11
    assert len(pairs_across_splits(data, positions, 1)) < 0.2 * neighbours  # at random, 2 × 0.8 × 0.2


def test_no_ground_is_in_two_splits_when_chips_overlap(tmp_path):
    positions = write_chips(tmp_path, grid(16, 0.5))
    data = load_dataset(tmp_path)
    assert not pairs_across_splits(data, positions, 0.9)
    assert len(data.train) > 64 and len(data.val) and len(data.test)
    assert dict(data.summary)["Overlaps left out"].startswith(f"{256 - len(data.assignments)} ")


def test_groups_and_contact_both_hold_across_coordinate_systems(tmp_path):
    rows = []
    for site in range(10):
        for name, north in (("1.tif", 6_000_000), ("2.tif", 6_050_000)):
            (x,), (y,) = warp.transform(UTM, "EPSG:3857", [300_040 + 1600 * site], [north])
            pixels = noise((site, north))
            save_raster(
                tmp_path / f"{site}/{name}", pixels, crs="EPSG:3857", transform=Affine(17, 0, x, 0, -17, y)
            )
        save_raster(
            tmp_path / f"{site}/0.tif",
            noise(site),
            crs=UTM,
            transform=Affine(10, 0, 300_000 + 1600 * site, 0, -10, 6e6),
        )
        rows += [(f"{site}/{n}.tif", "ab"[site % 2], f"{site}-{n > 0}") for n in range(3)]
    data = load_dataset(write_table(tmp_path / "set.csv", "path,label,group", rows))
    assert len({(path[0], split) for path, split in data.assignments}) == 10
    assert len(data.assignments) == 30


@pytest.mark.parametrize(("stride", "warned"), [(3, False), (0, True)])
def test_chips_apart_or_all_in_one_place_are_split_at_random(stride, warned, tmp_path):
    write_chips(tmp_path, grid(6, stride))
    data = load_dataset(tmp_path)
    assert "at random" in dict(data.summary)["Split"]
    assert (len(data.test), "Overlapping chips" in dict(data.summary)) == (8, warned)


def test_a_given_test_split_stays_unopened_while_blocks_make_the_val_split(tmp_path, monkeypatch):
    write_chips(tmp_path / "train", grid(8, 1))
    for name in "ab":
        save_raster(tmp_path / f"test/{name}/0.tif", noise(999))
    opened, read = set(), Folder.read
    monkeypatch.setattr(Folder, "read", lambda self, path: opened.add(path.split("/")[0]) or read(self, path))
    data = load_dataset(tmp_path, read_test=False)
    assert dict(data.summary)["Split"].startswith("given; val held out by spatial block")
    assert opened == {"train"}


def test_two_clusters_a_class_leave_no_val_split(tmp_path):
    write_chips(tmp_path, {f"{'ab'[n % 2]}/{n}_{x}.tif": (9 * n + x, 0) for n in range(4) for x in range(3)})
    data = load_dataset(tmp_path)
    assert (len(data.train), len(data.val), len(data.test)) == (6, 0, 6)
