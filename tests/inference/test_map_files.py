"""What `msfd map` writes and prints."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import shapely
from matplotlib import font_manager
from PIL import Image
from rasterio import warp

from msfd_jax import cli
from msfd_jax.errors import InputError
from msfd_jax.inference.classifier import Classifier
from msfd_jax.inference.map import map_scene
from msfd_jax.inference.map_legend import Legend
from msfd_jax.inference.map_picture import Picture
from tests.scenes import UTM, centres, grid, level_classifier, patchwork, some_classes, write_scene

NAMES = ("<b>&", "=1+1", r"$\nonsense$", "河流")


@pytest.fixture
def scene(tmp_path):
    return write_scene(tmp_path / "$scene^$.tif", patchwork(some_classes(3, 4)), grid(10))


def test_the_command_writes_a_styled_geotiff_and_prints_areas(tmp_path, scene, monkeypatch, capsys):
    monkeypatch.setattr(Classifier, "load", lambda _: level_classifier(10.0, names=NAMES))
    monkeypatch.setattr("logging.Logger.manager.loggerDict", {})  # the command installs its own handler
    assert cli.main(["map", "model", str(scene), "--output", str(tmp_path / "out/map.tif")]) == 0
    rows = {row[3]: row[:3] for row in map(str.split, capsys.readouterr().out.splitlines()[1:])}
    assert rows == {
        **{name: ["0.0769", "7.69", "25.0%"] for name in NAMES},
        "(total)": ["0.3074", "30.74", "100.0%"],
    }

    with rasterio.open(tmp_path / "out/map.tif") as made:
        assert (made.count, made.nodata, made.compression.name) == (2, 255, "deflate")
        assert made.block_shapes[0] == (256, 256)
        assert [band.name for band in made.colorinterp] == ["palette", "undefined"]  # not alpha
        assert tuple(json.loads(made.tags()["class_names"])) == NAMES
        colours = [made.colormap(1)[index][:3] for index in range(4)]
    categories = ElementTree.parse(tmp_path / "out/map.tif.aux.xml").iter("Category")
    assert tuple(category.text for category in categories) == NAMES
    entries = ElementTree.parse(tmp_path / "out/map.qml").iter("paletteEntry")
    style = [(entry.get("label"), tuple(bytes.fromhex(entry.get("color")[1:]))) for entry in entries]
    assert style == list(zip(NAMES, colours, strict=True))

    picture = np.asarray(Image.open(tmp_path / "out/map.png").convert("RGB"))
    for colour in [*colours, (40, 40, 40), (220, 220, 220)]:  # each is a quarter of a 900×675 panel
        assert (picture == colour).all(axis=2).sum() == pytest.approx(900 * 675 / 4, rel=0.25)


def test_the_legend_draws_chinese_as_characters_or_says_that_it_cannot(tmp_path, scene, caplog, monkeypatch):
    def drawn(name):
        map_scene(level_classifier(10.0, names=(name, *"bcd")), [scene], tmp_path / "map.tif")
        return np.asarray(Image.open(tmp_path / "map.png"))

    first = drawn("河流")
    if "No installed font" in caplog.text:
        pytest.skip("no font here has Chinese")
    assert not np.array_equal(first, drawn("森林"))  # boxes would be the same for both
    fonts = [font for font in font_manager.fontManager.ttflist if font.name == "DejaVu Sans"]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", fonts.copy())
    drawn("河流")
    assert "No installed font" not in caplog.text  # as when a font is newer than Matplotlib's list
    monkeypatch.setattr(font_manager.fontManager, "ttflist", fonts)
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    drawn("河流")
    assert "No installed font has 河流" in caplog.text


def test_geojson_has_a_polygon_in_wgs_84_for_each_patch(tmp_path):
    classes = np.array([[0, 0, 0, 1], [0, 3, 0, 1], [0, 0, 0, 2]])
    scene = write_scene(tmp_path / "scene.tif", patchwork(classes), grid(10), nodata=160)
    summary = map_scene(level_classifier(10.0, names=NAMES), [scene], tmp_path / "map.geojson")
    features = json.loads((tmp_path / "map.geojson").read_bytes())["features"]
    assert sorted(feature["properties"]["class_index"] for feature in features) == [0, 1, 3]
    x, y = warp.transform(UTM, "EPSG:4326", *np.reshape(centres(grid(10), (3, 4)), (2, -1)))
    for feature in features:
        polygon, found = shapely.geometry.shape(feature["geometry"]), feature["properties"]
        inside = classes.ravel() == found["class_index"]
        np.testing.assert_array_equal(shapely.contains_xy(polygon, x, y), inside)
        assert polygon.is_valid and polygon.exterior.is_ccw
        assert found["area_m2"] == pytest.approx(inside.sum() * (160 / 0.9996) ** 2, rel=1e-5)
        assert found["area_m2"] == pytest.approx(summary.areas[found["class"]], rel=1e-5)


def test_geojson_is_cut_at_the_antimeridian(tmp_path):
    (x,), (y,) = warp.transform("EPSG:4326", "EPSG:32760", [180], [-17])
    scene = write_scene(tmp_path / "fiji.tif", patchwork([[1, 1]]), grid(10, x - 160, y), "EPSG:32760")
    summary = map_scene(level_classifier(10.0), [scene], tmp_path / "map.geojson")
    (feature,) = json.loads((tmp_path / "map.geojson").read_bytes())["features"]
    parts = shapely.geometry.shape(feature["geometry"]).geoms
    assert sorted(round(part.centroid.x) for part in parts) == [-180, 180]
    assert feature["properties"]["area_m2"] == pytest.approx(summary.areas["b"], rel=1e-4)


def test_more_than_255_classes_keep_their_numbers(tmp_path, scene):
    classifier = level_classifier(10.0, names=tuple(f"class {index}" for index in range(300)))
    classifier.engine.run = lambda pixels: np.eye(300)[[299] * len(pixels)]
    map_scene(classifier, [scene], tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as made:
        assert (made.read(1) == 299).all() and made.nodata == 65535
        assert len(set(map(made.colormap(1).get, range(300)))) == 300


def test_water_is_blue_and_forest_green():
    legend = Legend(["Forest", "parkinglot", "SeaLake", "street"])
    assert [int(np.argmax(rgb)) for rgb in legend.rgb[::2]] == [1, 2]
    assert len(set(legend.colours)) == 4
    assert Legend(["林地", "停车场", "水体"]).colours[::2] == legend.colours[::2]
    assert Legend(["other"]).colours[0] not in legend.colours[::2]


@pytest.mark.parametrize("spelling", ["$scene^$.tif", "sub/../$scene^$.tif", "linked.tif"])
def test_an_output_never_replaces_a_scene(tmp_path, scene, spelling):
    (tmp_path / "sub").mkdir()
    (tmp_path / "linked.tif").hardlink_to(scene)
    before = scene.read_bytes()
    with pytest.raises(InputError, match="one of the scenes"):
        map_scene(level_classifier(10.0), [scene], tmp_path / spelling)
    assert scene.read_bytes() == before


@pytest.mark.parametrize("output", ["map.tif", "map.geojson"])
@pytest.mark.parametrize("moment", [(Classifier, "predict_prepared"), (Picture, "draw")])
def test_an_interruption_leaves_the_earlier_map(tmp_path, scene, monkeypatch, output, moment):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / output).write_text("earlier")
    monkeypatch.setattr(*moment, interrupt)
    with pytest.raises(KeyboardInterrupt):
        map_scene(level_classifier(10.0), [scene], tmp_path / output)
    assert {path.name for path in tmp_path.iterdir()} == {scene.name, output}
    assert (tmp_path / output).read_text() == "earlier"


def test_a_full_disk_is_an_error_and_leaves_no_map(tmp_path, scene, monkeypatch):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(Picture, "draw", lambda _, path, *__: path.touch())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            map_scene(level_classifier(10.0), [scene], tmp_path / "map.tif")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == [scene]


def test_a_map_kept_among_its_tiles_can_be_made_again(tmp_path, scene):
    scene.with_suffix(".qml").touch()
    first, second = (map_scene(level_classifier(10.0), str(tmp_path), tmp_path / "map.tif") for _ in range(2))
    assert first.windows == second.windows == 12
