import base64
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from msfd_jax.analysis.figures import Axis, picture, picture_note, training_charts
from msfd_jax.data.preprocessing import Preprocessing


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.floats(0, 2.0**100, width=32), min_size=1, max_size=5))
def test_an_axis_holds_its_values(values):
    axis = Axis.around(values)
    assert 2 <= len(axis.ticks) <= 8
    assert all(0 <= axis.place(value) <= 100 for value in values)


def test_places_on_an_axis():
    assert Axis.around([1, 12]).ticks == [0, 2, 4, 6, 8, 10, 12]
    assert Axis.around([1, 12]).place(3) == 25
    assert Axis.powers_around([0.02, 90]).place(1) == 50


def test_curves_leave_out_nan_and_terms_that_are_switched_off():
    rows = [
        {"phase": "p", "epoch": epoch, "loss": loss, "loss/features": 0.0, "val_accuracy/student": epoch / 4}
        for epoch, loss in [(1, 2.0), (2, float("nan")), (3, 0.5)]
    ]
    loss, accuracy = training_charts(rows, ["student"])
    assert [(line.name, line.points) for line in loss.lines] == [("total", [(1, 2.0), (3, 0.5)])]
    assert [line.points for line in accuracy.lines] == [[(1, 25), (2, 50), (3, 75)]]


@pytest.mark.parametrize(
    ("dtype", "band_count", "values", "expected", "note"),
    [
        ("uint8", 3, [200, 100, 30], [200, 100, 30], ""),
        ("uint8", 4, [200, 100, 30, 0], [200, 100, 30], "Bands 1, 2 and 3"),
        ("uint8", 1, [90], [90, 90, 90], "Band 1"),
        ("int16", 2, [-500, 1000], [0, 0, 0], "Band 1"),
        ("uint16", 13, [0, 800, 1000, 60000, *[0] * 9], [255, 127, 76], "Bands 4, 3 and 2"),
        ("float32", 3, [np.nan, 1200, 3e38], [0, 178, 255], "missing values are black"),
    ],
)
def test_any_pixels_become_a_picture(dtype, band_count, values, expected, note):
    bands, mean, deviation = tuple(range(1, band_count + 1)), (1000.0,) * band_count, (200.0,) * band_count
    preprocessing = Preprocessing(16, bands, band_count, dtype, mean, deviation, mean, deviation)
    address = picture(np.full((16, 16, band_count), values, dtype), preprocessing)
    shown = np.asarray(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))))
    np.testing.assert_allclose(shown[8, 8], expected, atol=2)
    assert note in picture_note(preprocessing) if note else not picture_note(preprocessing)


def test_a_lone_term_is_not_drawn_over_the_total():
    (chart,) = training_charts([{"epoch": 1, "loss": 2.0, "loss/student": 2.0}], ["student"])
    assert [line.name for line in chart.lines] == ["total"]
