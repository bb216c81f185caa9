import csv
import json
import logging

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely
from rasterio import warp

from msfd_jax import files
from msfd_jax.data import chips
from msfd_jax.data.chips import cut_chips
from msfd_jax.data.dataset import load_dataset
from msfd_jax.data.images import read_image
from msfd_jax.errors import InputError
from tests.scenes import NORTH, UTM, WEST, grid, write_scene

PIXELS = np.random.default_rng(0).integers(1, 4000, (120, 160, 6), np.uint16)


def write_labels(path, features, crs=UTM, **options):
    """Writes (label, geometry in the pixels of `PIXELS`) pairs."""

    def place(points):
        return np.transpose(warp.transform(UTM, crs, *(grid(2) @ tuple(points.T))))

    shapes = shapely.to_wkb([shapely.transform(shape, place) for _, shape in features])
    labels = np.array([label for label, _ in features])
    pyogrio.raw.write(path, shapes, [labels], ["Class"], crs=crs, geometry_type="Unknown", **options)
    return path


def cut(tmp_path, features, scenes=None, name="labels.gpkg", crs=UTM, size=16):
    """The rows of labels.csv, each with the chip's column and row in `PIXELS`, and the summary."""
    scenes = scenes or [write_scene(tmp_path / "scene.tif", PIXELS, grid(2))]
    labels = write_labels(tmp_path / name, features, crs)
    summary = cut_chips(scenes, labels, tmp_path / "chips", field="class", size=size)
    with (tmp_path / "chips/labels.csv").open(encoding="utf-8-sig") as stream:
        rows = list(csv.DictReader(stream))
    for row in rows:
        with rasterio.open(tmp_path / "chips" / row["path"]) as chip:
            row["at"] = tuple(map(round, ~grid(2) @ (chip.bounds.left, chip.bounds.top)))
    return rows, summary


@pytest.mark.parametrize(
    ("name", "crs"), [("a.gpkg", "EPSG:3857"), ("a.shp", "EPSG:32632"), ("a.geojson", "EPSG:4326")]
)
def test_a_point_in_any_format_and_system_centres_a_chip_across_a_seam(tmp_path, name, crs):
    scenes = [
        write_scene(tmp_path / "west.tif", PIXELS[:, :50], grid(2)),
        write_scene(tmp_path / "east.tif", PIXELS[:, 50:], grid(2, WEST + 100)),
    ]
    (row,), _ = cut(tmp_path, [("河流", shapely.Point(52.2, 29.9))], scenes, name, crs)
    assert (row["label"], row["at"]) == ("河流", (44, 22))
    np.testing.assert_array_equal(read_image(tmp_path / "chips" / row["path"]), PIXELS[22:38, 44:60])


def test_a_polygon_gives_a_grid_inside_it_and_one_group(tmp_path):
    ring = shapely.box(10, 20, 58, 68).difference(shapely.box(30, 40, 34, 44))
    parts = shapely.MultiPolygon([shapely.box(80, 0, 96, 16), shapely.box(144, 100, 400, 116)])
    rows, summary = cut(tmp_path, [("a", ring), ("b", parts)], crs="EPSG:4326")
    expected = {(x, y) for x in (10, 26, 42) for y in (20, 36, 52)} - {(26, 36)}
    assert {row["at"] for row in rows if row["label"] == "a"} == expected
    assert {row["at"] for row in rows if row["label"] == "b"} == {(80, 0), (144, 100)}
    assert (summary.counts, summary.groups) == ({"a": 8, "b": 2}, {"a": 1, "b": 1})


def test_features_whose_chips_overlap_share_a_group(tmp_path):
    rows, _ = cut(tmp_path, [("a", shapely.Point(x, 20)) for x in (20, 30, 40, 56)])
    assert [row["group"] for row in rows] == ["feature 1"] * 3 + ["feature 4"]


def test_a_smaller_polygon_on_top_takes_its_ground(tmp_path):
    rows, _ = cut(tmp_path, [("forest", shapely.box(0, 0, 48, 16)), ("lake", shapely.box(16, 0, 32, 16))])
    assert {row["at"][0]: row["label"] for row in rows} == {0: "forest", 16: "lake", 32: "forest"}


def test_every_skipped_feature_is_listed_with_its_reason(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    pixels = PIXELS.copy()
    pixels[80:, :40], pixels[20, 20] = 0, 0
    features = [
        ("a", shapely.Point(20, 20)),
        (None, shapely.Point(60, 20)),
        ("a", shapely.LineString([(0, 0), (50, 50)])),
        ("a", shapely.Point(-500, 20)),
        ("b", shapely.box(100, 10, 110, 90)),
        ("a", shapely.Point(20, 100)),
        ("a", shapely.Point(158, 60)),
        ("a", shapely.Point(20, 20)),
        ("a", None),
        ("a", shapely.Polygon([(50, 50), (98, 118), (98, 50), (50, 118)])),  # crosses itself, and is mended
    ]
    rows, summary = cut(
        tmp_path, features, [write_scene(tmp_path / "scene.tif", pixels, grid(2), nodata=0)], size=12
    )
    assert summary.skipped == {
        chips.NO_LABEL: [2],
        chips.NO_SHAPE: [3, 9],
        chips.OUTSIDE: [4],
        chips.TOO_SMALL: [5],
        chips.NODATA: [6, 7],
        chips.REPEATED: [8],
    }
    assert summary.counts["b"] == 0
    assert "Skipped 2 features (id 6, 7): over 5% of the chip is nodata" in caplog.text
    assert all(read_image(tmp_path / "chips" / row["path"]).all() for row in rows)


def test_labels_stay_text_and_inside_the_folder(tmp_path):
    names = ["../up", "=1+1", "a/b", "a:b", "CON", ".hidden", "train"]
    rows, _ = cut(tmp_path, [(name, shapely.Point(10 + 20 * i, 20)) for i, name in enumerate(names)])
    assert sorted(files.unescape_cell(row["label"]) for row in rows) == sorted(names)
    assert len(list((tmp_path / "chips").glob("[!.]*/*.tif"))) == len(names)


def test_integer_classes_with_a_gap_are_not_floats(tmp_path):
    points = [warp.transform_geom(UTM, "EPSG:4326", shapely.Point(WEST + x, NORTH - 40)) for x in (40, 140)]
    features = [
        {"type": "Feature", "properties": {"code": code}, "geometry": point}
        for code, point in zip((11, None), points, strict=True)
    ]
    (tmp_path / "a.json").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    scene = write_scene(tmp_path / "scene.tif", PIXELS, grid(2))
    assert cut_chips([scene], tmp_path / "a.json", tmp_path / "out", field="code", size=16).counts == {
        "11": 1
    }


def test_scenes_in_two_systems_keep_their_own_pixels(tmp_path):
    (x,), (y,) = warp.transform(UTM, "EPSG:32634", [WEST + 4000], [NORTH])
    scenes = [
        write_scene(tmp_path / "a.tif", PIXELS, grid(2)),
        write_scene(tmp_path / "b.tif", PIXELS, grid(2, x - 100, y + 60), "EPSG:32634"),
    ]
    rows, _ = cut(tmp_path, [("a", shapely.Point(50, 30)), ("b", shapely.Point(2000, 0))], scenes)
    assert len(rows) == 2
    for row in rows:
        np.testing.assert_array_equal(read_image(tmp_path / "chips" / row["path"]), PIXELS[22:38, 42:58])


def test_the_folder_is_a_source_that_splits_by_polygon(tmp_path):
    pixels = (PIXELS[..., :4] // 20).astype(np.uint8)  # near-infrared, tagged as alpha
    boxes = [shapely.box(x, y, x + 16, y + 16) for x in range(0, 150, 32) for y in range(0, 100, 32)]
    features = [(("=1+1", "河流")[index % 2], box) for index, box in enumerate(boxes)]
    rows, _ = cut(tmp_path, features, [write_scene(tmp_path / "scene.tif", pixels, grid(2))], size=8)
    dataset = load_dataset(str(tmp_path / "chips"))
    assert (tuple(dataset.class_names), dataset.preprocessing.band_count) == (("=1+1", "河流"), 4)
    assert dataset.footprint.ground_size == pytest.approx(2, rel=1e-3)
    split = dict(dataset.assignments)
    assert len(split) == 80 and set(split.values()) == {"train", "val", "test"}
    assert len({(row["group"], split[row["path"]]) for row in rows}) == 20


def test_refusals_name_the_way_out_and_touch_nothing(tmp_path):
    scene = write_scene(tmp_path / "scene.tif", PIXELS, grid(2))
    labels = write_labels(tmp_path / "labels.gpkg", [("a", shapely.Point(-99, 0))], layer="far")

    def refused(message, labels=labels, output=tmp_path / "out", **options):
        before = set(tmp_path.rglob("*"))
        with pytest.raises(InputError, match=message):
            cut_chips([scene], labels, output, **{"field": "class", "size": 16, **options})
        assert set(tmp_path.rglob("*")) == before

    refused("1: outside the scenes.*coordinate system")
    refused(
        r"smaller --size, or points\)\.$", write_labels(tmp_path / "a.gpkg", [("a", shapely.box(0, 0, 9, 9))])
    )
    refused("Choose --field from: Class", field="kind")
    refused("--size", size=0)
    refused("in use", output=tmp_path)
    write_labels(labels, [("a", shapely.Point(20, 20))], layer="near")
    refused("far, near. Choose one with --layer")
    write_labels(tmp_path / "bare.shp", [("a", shapely.Point(20, 20))])
    (tmp_path / "bare.prj").unlink()
    refused("no coordinate system", tmp_path / "bare.shp")
    layer = f'<OGRVRTLayer name="near"><SrcDataSource>{labels}</SrcDataSource></OGRVRTLayer>'
    for name in ("vrt.geojson", "vrt.gpkg", "vrt.shp"):
        (tmp_path / name).write_text(f"<OGRVRTDataSource>{layer}</OGRVRTDataSource>")
        refused(name, tmp_path / name)
    assert cut_chips([scene], labels, tmp_path / "out", field="Class", size=16, layer="near").counts == {
        "a": 1
    }


def test_a_shapefile_without_its_encoding_is_warned_of_and_the_advice_works(tmp_path, caplog):
    scene = write_scene(tmp_path / "scene.tif", PIXELS, grid(2))
    labels = write_labels(tmp_path / "a.shp", [("河流", shapely.Point(20, 20))], encoding="gbk")
    (tmp_path / "a.cpg").unlink()
    cut_chips(scene, labels, tmp_path / "garbled", field="class", size=16)
    assert "a.cpg" in caplog.text
    caplog.clear()
    (tmp_path / "a.cpg").write_text("GBK\n")
    assert cut_chips(scene, labels, tmp_path / "mended", field="class", size=16).counts == {"河流": 1}
    assert "a.cpg" not in caplog.text
