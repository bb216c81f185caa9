import numpy as np
import pytest
import rasterio.shutil

from msfd_jax.data.scene import Scene, fill_gaps
from msfd_jax.data.scene_files import find_tiles
from msfd_jax.errors import InputError
from tests.scenes import NORTH, WEST, grid, write_scene

PIXELS = np.random.default_rng(0).integers(1, 250, (40, 60, 3), np.uint8)


def read_all(*paths, **options):
    with Scene(find_tiles(paths), **options) as scene:
        return scene.read((0, 0, scene.width, scene.height))


def test_more_tiles_than_open_files_read_as_the_whole(tmp_path):
    for row, column in np.ndindex(8, 12):
        part = PIXELS[5 * row : 5 * row + 5, 5 * column : 5 * column + 5]
        write_scene(tmp_path / f"{column}-{row}.TIF", part, grid(1, WEST + 5 * column, NORTH - 5 * row))
    (tmp_path / "._0-0.TIF").write_bytes(b"junk")
    pixels, valid = read_all(tmp_path)
    np.testing.assert_array_equal(pixels, PIXELS)
    assert valid.all()


def test_a_later_tile_shows_only_through_an_earlier_ones_collar(tmp_path):
    first = PIXELS.copy()
    first[:, 30:] = 0
    write_scene(tmp_path / "a.tif", first, nodata=0)
    write_scene(tmp_path / "b.tif", np.full_like(PIXELS, 7))
    pixels, valid = read_all(tmp_path)
    np.testing.assert_array_equal(pixels, np.where(first, first, 7))
    assert valid.all()


def test_a_coarser_tile_is_put_on_the_finer_grid(tmp_path):
    write_scene(tmp_path / "a.tif", PIXELS[:20], grid(2, WEST + 60))
    write_scene(tmp_path / "b.tif", PIXELS)
    expected = np.hstack([PIXELS, PIXELS[:20].repeat(2, axis=0).repeat(2, axis=1)])
    np.testing.assert_array_equal(read_all(tmp_path)[0], expected)


def test_a_tile_stored_from_the_south_is_turned(tmp_path):
    write_scene(tmp_path / "a.tif", PIXELS[:20])
    write_scene(tmp_path / "b.tif", PIXELS[:19:-1], rasterio.Affine(1, 0, WEST, 0, 1, NORTH - 40))
    np.testing.assert_array_equal(read_all(tmp_path)[0], PIXELS)


def test_jpeg_2000(tmp_path):
    source = write_scene(tmp_path / "a.tif", PIXELS)
    rasterio.shutil.copy(source, tmp_path / "a.jp2", driver="JP2OpenJPEG", reversible=True, quality=100)
    np.testing.assert_array_equal(read_all(tmp_path / "a.jp2", bands=(3, 1))[0], PIXELS[..., [2, 0]])


def test_a_pixel_is_nodata_only_if_every_band_is(tmp_path):
    pixels = PIXELS.copy()
    pixels[0, 0], pixels[0, 1, 0] = 255, 255
    _, valid = read_all(write_scene(tmp_path / "a.tif", pixels, nodata=255))
    assert np.argwhere(~valid).tolist() == [[0, 0]]


def test_near_infrared_of_zero_is_data_when_other_tiles_show_it(tmp_path):
    write_scene(tmp_path / "a.tif", np.dstack([PIXELS, 0 * PIXELS[..., 0]]))
    write_scene(tmp_path / "b.tif", np.dstack([PIXELS, PIXELS[..., 0]]), grid(1, WEST + 60))
    pixels, valid = read_all(tmp_path)
    assert pixels.shape == (40, 120, 4)
    assert valid.all()


def test_gaps_are_mirrored():
    pixels = np.array([[1, 2, 3, 0, 0]], np.uint8)[..., None]
    assert fill_gaps(pixels, pixels[..., 0] > 0).ravel().tolist() == [1, 2, 3, 3, 2]
    pixels = np.array([[1, 2, 3, 0, 0, 4, 5]], np.uint8)[..., None]
    assert fill_gaps(pixels, pixels[..., 0] > 0).ravel().tolist() == [1, 2, 3, 2, 5, 4, 5]


@pytest.mark.parametrize("name", ["scene.vrt", "disguised.tif", "a.tif.ovr", "a.tif.msk"])
def test_a_vrt_is_refused_under_any_name(tmp_path, name):
    write_scene(tmp_path / "a.tif", PIXELS)
    rasterio.shutil.copy(write_scene(tmp_path / "private.tif", PIXELS), tmp_path / name, driver="VRT")
    with pytest.raises(InputError, match=name):
        find_tiles([tmp_path / name.removesuffix(".ovr").removesuffix(".msk")])


@pytest.mark.parametrize(
    ("pixels", "options", "message"),
    [
        (PIXELS, {"crs": None}, "no coordinate system"),
        (PIXELS, {"crs": "EPSG:4326"}, "no place on Earth"),
        (PIXELS[..., :2], {}, "b.tif has 2 uint8 bands and .*a.tif has 3"),
        (PIXELS.astype(np.uint16), {}, "3 uint16 bands and .* 3 uint8"),
        (PIXELS.astype(np.complex64), {}, "complex"),
    ],
)
def test_unusable_tiles_are_named(tmp_path, pixels, options, message):
    write_scene(tmp_path / "a.tif", PIXELS)
    write_scene(tmp_path / "b.tif", pixels, **options)
    with pytest.raises(InputError, match=message):
        read_all(tmp_path)


def test_a_truncated_file_is_named(tmp_path):
    path = write_scene(tmp_path / "a.tif", PIXELS)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match=r"a\.tif cannot be read"):
        read_all(path)
