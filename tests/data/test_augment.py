import jax
import numpy as np

from msfd_jax.data.augment import cutmix, move, relight
from msfd_jax.data.batches import batch_indices

IMAGE = np.arange(8 * 8 * 2, dtype=np.uint8).reshape(8, 8, 2)


def views(**settings):
    batch = move(jax.random.key(0), np.stack([IMAGE] * 400), **settings)
    return {image.tobytes() for image in np.asarray(batch)}


def test_turns_are_the_squares_eight_symmetries():
    expected = {np.rot90(image, turns).tobytes() for image in (IMAGE, IMAGE[::-1]) for turns in range(4)}
    assert views(turns=True, shift=0) == expected


def test_shifts_mirror_the_border_and_without_turns_only_columns_flip():
    padded = np.pad(IMAGE, ((1, 1), (1, 1), (0, 0)), "symmetric")
    crops = [padded[top : top + 8, left : left + 8] for top, left in np.ndindex(3, 3)]
    assert views(turns=False, shift=1 / 8) == {x.tobytes() for crop in crops for x in (crop, crop[:, ::-1])}


def test_zoom_changes_a_ramps_slope_within_its_limits():
    ramp = np.broadcast_to(np.arange(200.0)[:, None, None], (300, 200, 200, 1))
    moved = move(jax.random.key(0), ramp, turns=False, shift=0, zoom=0.2, rotate=1)
    slopes = np.asarray(moved[:, 150, :, 0] - moved[:, 50, :, 0]) / 100
    np.testing.assert_allclose([slopes.min(), slopes.max()], np.exp([-0.2, 0.2]), atol=0.02)
    assert not np.ptp(slopes, axis=1).any()  # Without turns, nothing rotates.


def test_a_share_of_the_images_take_any_angle_and_keep_their_scale():
    ramp = np.broadcast_to(np.arange(200.0)[:, None, None], (400, 200, 200, 1))
    moved = np.asarray(move(jax.random.key(0), ramp, turns=True, shift=0, rotate=0.25))[..., 0]
    slopes = (moved[:, 150, 100] - moved[:, 50, 100] + 1j * (moved[:, 100, 150] - moved[:, 100, 50])) / 100
    np.testing.assert_allclose(abs(slopes), 1, atol=0.02)
    assert 0.18 < np.mean(slopes.real * slopes.imag != 0) < 0.32


def test_light_scales_contrast_within_its_limits_and_keeps_the_pattern():
    images = np.random.default_rng(0).normal(size=(200, 8, 8, 2))
    lit = np.asarray(relight(jax.random.key(0), images, 0.15))
    gains = lit.std((1, 2), keepdims=True) / images.std((1, 2), keepdims=True)
    np.testing.assert_allclose([gains.min(), gains.max()], np.exp([-0.15, 0.15]), atol=0.01)
    np.testing.assert_allclose(np.ptp(lit - gains * images, axis=(1, 2)), 0, atol=1e-5)


def test_a_mixed_images_target_is_the_share_of_its_pixels_in_each_class():
    classes, count = np.eye(3, dtype=np.float32), 300
    targets = classes[np.arange(count) % 3]
    images = np.broadcast_to(targets[:, None, None], (count, 32, 32, 3))
    mixed, shares = cutmix(jax.random.key(0), images, targets, np.roll(np.arange(count), 1), 0.4)
    np.testing.assert_allclose(mixed.mean((1, 2)), shares, atol=1e-6)
    own = (shares * targets).sum(1)
    assert 0.45 < own.min() < 0.55 and 0.3 < np.mean(own < 1) < 0.5


def test_each_epoch_shows_every_example_in_a_new_order():
    first, second = (np.concatenate([batch_indices((0,), s + i, 10, 4) for i in range(3)]) for s in (0, 3))
    assert sorted(first[:10]) == sorted(second[:10]) == list(range(10))
    assert first.tolist() != second.tolist()
    assert set(batch_indices((0,), 5, 3, 8)) == {0, 1, 2}
