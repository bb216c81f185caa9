"""The right class at the right place, whatever the scene's grid, edges and gaps."""

import dataclasses
import math
import tracemalloc

import jax
import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio import Affine, warp
from rasterio.control import GroundControlPoint

from msfd_jax.data.preprocessing import Footprint, Preprocessing
from msfd_jax.errors import InputError
from msfd_jax.inference.classifier import Classifier
from msfd_jax.inference.map import map_scene
from msfd_jax.inference.map_picture import Picture
from msfd_jax.inference.map_windows import Axis
from msfd_jax.inference.model_folder import ModelCard, save_model
from msfd_jax.models.networks import build_network, random_variables
from tests.scenes import (
    NORTH,
    UTM,
    WEST,
    centres,
    grid,
    level_classifier,
    patchwork,
    sample,
    some_classes,
    write_scene,
)

CLASSES = some_classes(3, 5)
MERCATOR_60 = 6378137 * math.log(math.tan(math.radians(45 + 30)))


@pytest.fixture(autouse=True)
def blank_picture(monkeypatch):
    """Drawing takes most of a small map's time, and has its own tests."""
    monkeypatch.setattr(Picture, "draw", lambda _, path, *__: path.touch())


def mapped(tmp_path, pixels, classifier=None, options=None, **profile):
    """The class of each of the map's pixels, and the summary."""
    scene = write_scene(tmp_path / "scene.tif", pixels, **profile)
    summary = map_scene(classifier or level_classifier(), [scene], tmp_path / "map.tif", **(options or {}))
    with rasterio.open(tmp_path / "map.tif") as source:
        return source.read(1), summary


def by_pixel(classes, side=16):
    return np.kron(classes, np.ones((side, side), int))


def network_for(folder, tiles, bands):
    """A real network, with its head centred on `tiles` so that they get different classes."""
    mean, deviation = (float(tiles.mean()),) * len(bands), (float(tiles.std()),) * len(bands)
    settings = Preprocessing(16, bands, tiles.shape[-1], tiles.dtype.name, mean, deviation, mean, deviation)
    network = build_network("tiny", 5)
    variables = random_variables(network, len(bands), 0)
    inputs = settings.scale(np.stack([settings.prepare(tile) for tile in tiles]))
    logits = np.asarray(jax.jit(lambda x: network.apply(variables, x, train=False)[0])(inputs))
    variables = jax.tree.map(lambda a: a - logits.mean(axis=0) if a.shape == (5,) else a, variables)
    card = ModelCard(
        "tiny", tuple("abcde"), settings, Footprint(24, 24, 2.0), float(logits.std(axis=0).mean())
    )
    save_model(folder, card, variables, [])
    return Classifier.load(folder)


@pytest.mark.parametrize(("dtype", "count", "bands"), [("uint8", 3, (1, 2, 3)), ("uint16", 6, (5, 2, 3, 6))])
def test_a_mosaic_gets_each_tiles_prediction_as_one_file_or_many(tmp_path, dtype, count, bands):
    random = np.random.default_rng(0)
    tiles = random.random((20, 1, 1, count)) * 0.7 + random.random((20, 24, 24, count)) * 0.3
    tiles = (tiles * np.iinfo(dtype).max).astype(dtype)
    classifier = network_for(tmp_path / "model", tiles, bands)
    (tmp_path / "tiles").mkdir()
    paths = [
        write_scene(tmp_path / f"tiles/{i}.tif", tile, grid(2, WEST + 48 * (i % 5), NORTH - 48 * (i // 5)))
        for i, tile in enumerate(tiles)
    ]
    expected = classifier.predict(paths).reshape(4, 5, -1)
    assert len(np.unique(expected.argmax(axis=2))) >= 3
    mosaic = np.vstack([np.hstack(row) for row in tiles.reshape(4, 5, 24, 24, count)])
    # Seams of the last survey cut through windows.
    uneven = [
        write_scene(tmp_path / "east.tif", mosaic[:, 50:], grid(2, WEST + 100)),
        write_scene(tmp_path / "west.tif", mosaic[:, :61], grid(2)),
    ]
    for scenes in ([write_scene(tmp_path / "one.tif", mosaic, grid(2))], paths[::-1], uneven):
        map_scene(classifier, scenes, tmp_path / "map.tif")
        classes, confidence = sample(tmp_path / "map.tif", *centres(grid(2), (4, 5), 24))
        np.testing.assert_array_equal(classes, expected.argmax(axis=2))
        np.testing.assert_allclose(confidence, 100 * expected.max(axis=2), atol=0.51)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(length=st.integers(1, 50_000), window=st.integers(8, 2000), overlap=st.floats(0, 0.9))
def test_cells_partition_any_side_and_windows_cover_them(length, window, overlap):
    axis = Axis(length, window, round(window * (1 - overlap)))
    spans = np.array([axis.span(range(cell, cell + 1)) for cell in range(axis.count)])
    starts = np.array([axis.window_start(cell) for cell in range(axis.count)])
    assert [*spans[:, 0], length] == [0, *spans[:, 1]]
    assert (spans[:, 0] < spans[:, 1]).all()
    assert (starts <= spans[:, 0]).all() and (spans[:, 1] <= starts + window).all()
    assert starts.min() == 0 and starts.max() + window == max(length, window)
    assert axis.cell % axis.map_pixel == 0


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    shape=st.tuples(st.integers(1, 70), st.integers(1, 300)),
    overlap=st.sampled_from([0, 0.3, 0.75]),
    gaps=st.sampled_from([0, 0.1, 0.97]),
)
def test_windows_cover_exactly_the_data_of_any_scene(tmp_path_factory, shape, overlap, gaps):
    valid = np.random.default_rng(0).random(shape) >= gaps
    valid[-1, -1] = True
    pixels = np.dstack([np.uint8(160) * valid] * 3)
    classes, summary = mapped(tmp_path_factory.mktemp("map"), pixels, options={"overlap": overlap}, nodata=0)
    np.testing.assert_array_equal(classes, np.where(valid, 2, 255))
    assert summary.areas["c"] == pytest.approx(valid.sum() / 0.9996**2, rel=1e-5)


def test_the_last_cells_use_whole_windows_that_end_at_the_edge(tmp_path):
    classifier, pixels = level_classifier(), np.random.default_rng(0).integers(0, 255, (21, 19, 3), np.uint8)
    classes, _ = mapped(tmp_path, pixels, classifier)
    assert classes.shape == (21, 19) and classes.max() < 4
    expected = [pixels[:16, :16], pixels[:16, 3:], pixels[5:, :16], pixels[5:, 3:]]
    np.testing.assert_array_equal(classifier.engine.seen, expected)


def test_a_scene_smaller_than_a_window_keeps_its_scale(tmp_path, caplog):
    classifier, pixels = level_classifier(), np.random.default_rng(0).integers(90, 110, (5, 7, 3), np.uint8)
    classes, _ = mapped(tmp_path, pixels, classifier)
    np.testing.assert_array_equal(classes, np.ones((5, 7)))
    np.testing.assert_array_equal(classifier.engine.seen[0][:5, :7], pixels)
    assert "fills 14% of a window" in caplog.text


@pytest.mark.parametrize("kind", ["nodata", "mask", "alpha", "nan", "float nodata"])
def test_gaps_stay_nodata_and_do_not_sway_the_class(tmp_path, kind):
    rows, columns = np.indices((48, 80))
    valid = rows + columns > 37
    valid[20:28, 50:60] = False
    pixels, profile = np.full((48, 80, 3), 220, np.uint8) * valid[..., None], {}
    if kind in ("nan", "float nodata"):
        pixels = np.where(pixels, pixels, np.nan if kind == "nan" else -9999.0)
    if kind == "alpha":
        pixels = np.dstack([pixels, np.uint8(255) * valid])
    profile = {"nodata": {"nodata": 0}, "mask": {"mask": valid}, "float nodata": {"nodata": -9999}}.get(
        kind, {}
    )
    classifier = level_classifier(dtype="uint8" if pixels.dtype == np.uint8 else "float32")
    classes, summary = mapped(tmp_path, pixels, classifier, **profile)
    np.testing.assert_array_equal(classes, np.where(valid, 3, 255))
    assert sum(summary.areas.values()) == pytest.approx(valid.sum(), rel=1e-3)
    assert summary.windows == 14


def test_near_infrared_tagged_as_alpha_is_data(tmp_path):
    pixels = np.dstack([patchwork(np.full((3, 5), 2)), patchwork(CLASSES, bands=1)])
    pixels[:2, :2, 3] = 0
    np.testing.assert_array_equal(mapped(tmp_path, pixels, level_classifier(bands=4))[0], by_pixel(CLASSES))
    with rasterio.open(tmp_path / "scene.tif") as scene:
        assert scene.colorinterp[3].name == "alpha"
    assert (mapped(tmp_path, pixels, options={"bands": (1, 2, 3)})[0] == 2).all()
    with pytest.raises(InputError, match=r"has 4 bands and the model takes 3\. .* --bands 1,2,3"):
        mapped(tmp_path, pixels)


@pytest.mark.parametrize(
    ("crs", "transform", "height", "width"),
    [
        (UTM, grid(5), 32, 32),
        (UTM, grid(20), 8, 8),
        (UTM, grid(0.8), 200, 200),  # thinned as it is read
        (UTM, grid(10) @ Affine.rotation(33), 16, 16),
        ("EPSG:4326", Affine(5 / 55800, 0, 15, 0, -10 / 111412, 60), 16, 32),
        ("EPSG:3857", grid(10 * 111319.5 / 55753, 0, MERCATOR_60), 16, 16),
        ("EPSG:2263", grid(5 / 0.3048, 1_000_000, 200_000), 32, 32),
    ],
)
def test_windows_cover_a_training_chips_ground(tmp_path, crs, transform, height, width):
    """Each patch is 160 m across, as were the 32-pixel chips that the model saw resized to 16."""
    classifier = level_classifier(ground_size=5.0, chip=32)
    _, summary = mapped(tmp_path, patchwork(CLASSES, height, width), classifier, crs=crs, transform=transform)
    classes, confidence = sample(
        tmp_path / "map.tif", *centres(transform @ Affine.scale(width, height), (3, 5), 1)
    )
    np.testing.assert_array_equal(classes, CLASSES)
    assert summary.windows == 15 and (confidence == 100).all()
    assert list(summary.areas.values()) == pytest.approx(np.bincount(CLASSES.ravel()) * 160**2, rel=2e-3)
    with rasterio.open(tmp_path / "map.tif") as made, rasterio.open(tmp_path / "scene.tif") as scene:
        assert made.crs == scene.crs and made.bounds == pytest.approx(scene.bounds, rel=1e-12)


def test_areas_are_true_where_the_scale_changes_across_the_scene(tmp_path, caplog):
    pixels = patchwork(np.zeros((4, 1), int), 15)  # 15° wide, from the equator to 60° north
    _, summary = mapped(
        tmp_path, pixels, level_classifier(None, 4), crs="EPSG:4326", transform=grid(1, 0, 60)
    )
    e, s = 0.0818191908, math.sin(math.radians(60))
    zone = 6356752.314**2 / 2 * math.radians(15) * (s / (1 - e**2 * s**2) + math.atanh(e * s) / e)
    assert summary.areas["a"] == pytest.approx(zone, rel=1e-3)
    assert "Map it in parts" in caplog.text


def test_control_points_place_a_bent_scene(tmp_path):
    def place(column, row):
        return WEST + column, NORTH - row - (column - 160) ** 2 / 400  # no affine transform comes within 32 m

    points = [GroundControlPoint(r, c, *place(c, r)) for r in range(0, 193, 48) for c in range(0, 321, 40)]
    _, summary = mapped(tmp_path, patchwork(CLASSES, 64), gcps=points)
    rows, columns = (np.indices((3, 5)) + 0.5) * 64
    np.testing.assert_array_equal(sample(tmp_path / "map.tif", *place(columns, rows), UTM)[0], CLASSES)
    assert sum(summary.areas.values()) == pytest.approx(192 * 320, rel=0.01)


def test_tiles_in_two_zones_make_one_map(tmp_path):
    (x,), (y,) = warp.transform(UTM, "EPSG:32634", [735_600], [NORTH])
    places = (UTM, grid(1, 735_400)), ("EPSG:32634", grid(1, x, y))
    paths = [
        write_scene(tmp_path / f"{i}.tif", patchwork(CLASSES, 40), t, crs)
        for i, (crs, t) in enumerate(places)
    ]
    map_scene(level_classifier(), paths, tmp_path / "map.tif")
    for crs, transform in places:
        classes, _ = sample(tmp_path / "map.tif", *centres(transform, (3, 5), 40), crs)
        np.testing.assert_array_equal(classes, CLASSES)


def test_an_unknown_ground_size_uses_the_chips_pixels_and_says_so(tmp_path, caplog):
    classifier = level_classifier(ground_size=None, chip=32)
    classes, _ = mapped(tmp_path, patchwork(CLASSES, 32), classifier, transform=grid(7))
    np.testing.assert_array_equal(classes, by_pixel(CLASSES, 32))
    assert "windows are 32×32 pixels" in caplog.text
    assert mapped(tmp_path, patchwork(CLASSES, 32), classifier, {"ground_size": 0.5})[1].windows == 60


def test_overlap_centres_a_window_on_each_smaller_cell(tmp_path):
    classifier, pixels = level_classifier(), np.random.default_rng(0).integers(0, 255, (16, 32, 3), np.uint8)
    mapped(tmp_path, pixels, classifier, {"overlap": 0.5})
    expected = [pixels[:, left : left + 16] for left in (0, 4, 12, 16)]
    np.testing.assert_array_equal(classifier.engine.seen, 2 * expected)


def test_unsure_cells_get_no_class_but_keep_their_confidence(tmp_path):
    pixels = patchwork([[0, 0, 1]])
    pixels[:, 16:32] = 70  # halfway between two levels
    _, summary = mapped(tmp_path, pixels, options={"min_confidence": 0.6})
    assert sample(tmp_path / "map.tif", *centres(grid(), (1, 3))).tolist() == [
        [[0, 255, 1]],
        [[100, 50, 100]],
    ]
    assert summary.unsure_area == pytest.approx(256, rel=1e-3)


def test_values_far_from_trainings_are_warned_of(tmp_path, caplog):
    pixels = patchwork(CLASSES).astype(np.uint16)
    mapped(tmp_path, pixels, level_classifier(dtype="uint16"))
    assert not caplog.text
    pixels[..., 1] += 1000
    mapped(tmp_path, pixels, level_classifier(dtype="uint16"))
    assert "Band 2" in caplog.text


def test_memory_does_not_grow_with_the_scene(tmp_path, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)  # each reading thread holds a block
    classifier = level_classifier(chip=200, size=200)
    classifier.engine.run = lambda pixels: np.tile(np.float32([0, 1, 0, 0]), (len(pixels), 1))
    profile = {
        "count": 3,
        "dtype": "uint8",
        "crs": UTM,
        "transform": grid(),
        "tiled": True,
        "sparse_ok": True,
    }
    rasterio.open(tmp_path / "scene.tif", "w", driver="GTiff", height=9000, width=9000, **profile).close()
    tracemalloc.start()
    try:
        summary = map_scene(classifier, [tmp_path / "scene.tif"], tmp_path / "map.tif")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert summary.areas["b"] == pytest.approx(9000**2, rel=1e-3)
    assert peak < 9000**2  # a third of the scene
    with rasterio.open(tmp_path / "map.tif") as source:
        assert source.res == (4, 4) and (source.read(1) == 1).all()


def test_distant_tiles_cost_only_their_own_windows(tmp_path):
    places = grid(), grid(1, WEST + 16 * 3000, NORTH - 16 * 100)
    paths = [write_scene(tmp_path / f"{i}.tif", patchwork(CLASSES), t) for i, t in enumerate(places)]
    assert map_scene(level_classifier(), paths, tmp_path / "map.tif").windows == 30
    np.testing.assert_array_equal(sample(tmp_path / "map.tif", *centres(places[1], (3, 5)))[0], CLASSES)
    write_scene(paths[1], patchwork(CLASSES), grid(1, WEST + 300_000, NORTH - 300_000))
    with pytest.raises(InputError, match="past the limit"):
        map_scene(level_classifier(), paths, tmp_path / "map.tif")


def test_bands_name_the_scenes_for_those_that_the_model_uses(tmp_path):
    classifier = level_classifier(bands=2)
    settings = dataclasses.replace(classifier.card.preprocessing, bands=(8, 4), band_count=13)
    classifier.card = dataclasses.replace(classifier.card, preprocessing=settings)
    pixels = np.dstack([patchwork(CLASSES, bands=1), patchwork(0 * CLASSES, bands=2)])
    np.testing.assert_array_equal(
        mapped(tmp_path, pixels, classifier, {"bands": (3, 1)})[0], by_pixel(CLASSES)
    )
    with pytest.raises(InputError, match="stand for its bands 8, 4"):
        mapped(tmp_path, pixels, classifier)


@pytest.mark.parametrize(
    ("dtype", "profile", "options", "message"),
    [
        ("uint16", {}, {}, "uint16 pixels and the model takes uint8"),
        ("uint8", {"nodata": 40}, {}, "only nodata"),
        ("uint8", {"transform": grid(30)}, {}, "30 m pixels and the model's images had 1 m"),
        ("uint8", {}, {"bands": (1, 2, 4)}, "no band 4"),
        ("uint8", {}, {"bands": (1, 2)}, "names 2 and the model uses 3"),
        ("uint8", {}, {"overlap": 50}, "--overlap"),
        ("uint8", {}, {"min_confidence": 80}, "--min-confidence"),
        ("uint8", {}, {"ground_size": 0}, "--ground-size"),
    ],
)
def test_refusals_name_the_cause_and_leave_nothing(tmp_path, dtype, profile, options, message):
    with pytest.raises(InputError, match=message):
        mapped(tmp_path, patchwork([[0]]).astype(dtype), options=options, **profile)
    assert [path.name for path in tmp_path.iterdir()] == ["scene.tif"]


@pytest.mark.parametrize(
    ("name", "bands", "dtype"),
    [
        ("deepforest/OSBS_029.tif", 3, "uint8"),
        ("naip-urban-trees/bishop_2020_0.tif", 4, "uint8"),
        ("rasterio/cogeo.tif", 3, "uint8"),
        ("rasterio/rgb_deflate.tif", 3, "uint8"),
        ("rio-tiler/pix4d_alpha_nodata.tif", 3, "uint8"),
    ],
)
def test_real_scenes_are_mapped_where_gdal_finds_data(real_data, tmp_path, name, bands, dtype):
    classifier = level_classifier(None, 64, bands=bands, dtype=dtype)
    map_scene(classifier, [real_data / "scenes" / name], tmp_path / "map.tif")
    with rasterio.open(real_data / "scenes" / name) as scene, rasterio.open(tmp_path / "map.tif") as made:
        assert made.transform == scene.transform
        np.testing.assert_array_equal(made.read_masks(1) > 0, (scene.dataset_mask() > 0) | (bands == 4))
