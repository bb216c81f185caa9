import jax
import numpy as np

from msfd_jax.data.augment import augment
from msfd_jax.data.batches import batch_indices

IMAGE = np.arange(8 * 8 * 2, dtype=np.uint8).reshape(8, 8, 2)


def views(**settings):
    batch = augment(jax.random.key(0), np.stack([IMAGE] * 400), **settings)
    return {image.tobytes() for image in np.asarray(batch)}


def test_turns_are_the_squares_eight_symmetries():
    expected = {np.rot90(image, turns).tobytes() for image in (IMAGE, IMAGE[::-1]) for turns in range(4)}
    assert views(turns=True, shift=0) == expected


def test_shifts_mirror_the_border_and_without_turns_only_columns_flip():
    padded = np.pad(IMAGE, ((1, 1), (1, 1), (0, 0)), "symmetric")
    crops = [padded[top : top + 8, left : left + 8] for top, left in np.ndindex(3, 3)]
    assert views(turns=False, shift=1 / 8) == {x.tobytes() for crop in crops for x in (crop, crop[:, ::-1])}


def test_each_epoch_shows_every_example_in_a_new_order():
    first, second = (np.concatenate([batch_indices((0,), s + i, 10, 4) for i in range(3)]) for s in (0, 3))
    assert sorted(first[:10]) == sorted(second[:10]) == list(range(10))
    assert first.tolist() != second.tolist()
    assert set(batch_indices((0,), 5, 3, 8)) == {0, 1, 2}
