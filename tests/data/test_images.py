import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from msfd_jax.data.images import find_images, pixel_hash, read_image
from msfd_jax.errors import InputError
from tests.data.samples import noise, save, save_raster


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
@pytest.mark.parametrize("mode", ["RGB", "P", "L", "1"])
def test_colour_modes_read_as_a_viewer_shows_them(mode, suffix, tmp_path):
    picture = Image.fromarray(noise(0)).convert(mode)
    image = read_image(save(tmp_path / f"x.{suffix}", picture))
    np.testing.assert_array_equal(np.broadcast_to(image, (8, 8, 3)), picture.convert("RGB"))


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_cmyk_reads_as_rgb(suffix, tmp_path):
    image = read_image(save(tmp_path / f"x.{suffix}", Image.new("CMYK", (8, 8), (0, 255, 255, 0))))
    np.testing.assert_allclose(image, np.broadcast_to([255, 0, 0], (8, 8, 3)), atol=2)


def test_transparent_pixels_of_a_png_are_black(tmp_path):
    rgba = np.full((4, 4, 4), 255, np.uint8)
    rgba[0, :2, 3] = 0, 51
    expected = np.full((4, 4, 3), 255)
    expected[0, 0], expected[0, 1] = 0, 51
    np.testing.assert_array_equal(read_image(save(tmp_path / "x.png", rgba)), expected)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_exif_rotation_is_applied(suffix, orientation, tmp_path):
    stored = np.kron(noise(0, 2, 3, 1)[..., 0], np.ones((8, 8), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = orientation
    shown = {3: np.rot90(stored, 2), 6: np.rot90(stored, -1), 7: np.rot90(stored, 2).T}[orientation]
    image = read_image(save(tmp_path / f"x.{suffix}", stored, exif=exif))
    np.testing.assert_allclose(image[..., 0].astype(int), shown, atol=2)


@pytest.mark.parametrize("bands", [1, 2, 3, 4, 13])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
def test_tiffs_keep_every_band_and_bit(dtype, bands, tmp_path):
    pixels = noise(0, 5, 7, bands).astype(dtype) * np.array(1 if dtype == "uint8" else 101, dtype)
    image = read_image(save_raster(tmp_path / "x.tif", pixels, compress="deflate", interleave="band"))
    np.testing.assert_array_equal(image, pixels, strict=True)


@pytest.mark.parametrize("bands", [1, 3, 4])
def test_16_bit_pngs_are_not_clipped(bands, tmp_path):
    pixels = noise(0, bands=bands) * np.uint16(251)
    np.testing.assert_array_equal(
        read_image(save_raster(tmp_path / "x.png", pixels, "PNG")), pixels, strict=True
    )


def test_nodata_in_floats_becomes_nan(tmp_path):
    image = read_image(save_raster(tmp_path / "x.tif", np.array([[[0.5], [-9999]]]), nodata=-9999))
    np.testing.assert_array_equal(image, np.array([[[0.5], [np.nan]]], np.float32), strict=True)


def test_near_infrared_tagged_as_alpha_is_data(tmp_path):
    pixels = noise(0, bands=4)
    tiff = save_raster(tmp_path / "x.tif", pixels, photometric="RGB", alpha="YES")
    np.testing.assert_array_equal(read_image(tiff), pixels)
    np.testing.assert_array_equal(read_image(save(tmp_path / "x.png", pixels)), pixels)


def test_a_vrt_under_a_tif_name_is_refused(tmp_path):
    secret = save_raster(tmp_path / "secret.tif", noise(0))
    (tmp_path / "x.tif").write_text(
        '<VRTDataset rasterXSize="8" rasterYSize="8"><VRTRasterBand dataType="Byte" band="1"><SimpleSource>'
        f"<SourceFilename>{secret}</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>"
    )
    with pytest.raises(InputError, match=r"x\.tif is .* not an image"):
        read_image(tmp_path / "x.tif")


@pytest.mark.parametrize("side", [9000, 10_000, 100_000])
def test_a_png_past_the_pixel_limit_is_refused_from_its_header(side, tmp_path):
    Image.new("RGB", (1, 1)).save(buffer := io.BytesIO(), "PNG")
    content = buffer.getvalue()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    (tmp_path / "x.png").write_bytes(content[:12] + header + zlib.crc32(header).to_bytes(4) + content[33:])
    with pytest.raises(InputError, match="limit of 67,108,864 pixels"):
        read_image(tmp_path / "x.png")


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
@pytest.mark.parametrize(
    ("side", "bands", "message"), [(50_000, 3, "67,108,864 pixels"), (4, 513, "513 bands"), (8192, 13, "MiB")]
)
def test_a_tiff_past_a_limit_is_refused_from_its_header(side, bands, message, tmp_path):
    import rasterio

    rasterio.open(tmp_path / "x.tif", "w", "GTiff", side, side, bands, dtype="uint8", sparse_ok=True).close()
    with pytest.raises(InputError, match=message):
        read_image(tmp_path / "x.tif")


def test_finding_images_skips_junk_and_links_in_a_circle(tmp_path):
    wanted = ["a b/deep/2.TIFF", "河流/1.JPG"]
    for path in [*wanted, "._1.jpg", "__MACOSX/1.jpg", ".ipynb_checkpoints/1.png", "1.tif.aux.xml", "1.tfw"]:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    (tmp_path / "a b/loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / path for path in wanted]


def test_the_hash_is_of_pixels_and_their_shape(tmp_path):
    hashes = {pixel_hash(read_image(save(tmp_path / f"x.{suffix}", noise(0)))) for suffix in ("png", "tif")}
    assert hashes == {pixel_hash(noise(0))}
    assert hashes.isdisjoint({pixel_hash(noise(1)), pixel_hash(noise(0).reshape(4, 16, 3))})
