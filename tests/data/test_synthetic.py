import numpy as np
from PIL import Image
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.model_selection import cross_val_score

from msfd_jax.data.synthetic import demo_folder


def test_scenes_are_distinct_and_colour_alone_does_not_classify_them():
    paths = sorted(demo_folder().glob("*/*"))
    pixels, labels = np.stack([Image.open(path) for path in paths]), [path.parent.name for path in paths]
    assert pixels.shape == (600, 64, 64, 3)
    assert np.unique(labels, return_counts=True)[1].tolist() == [100] * 6
    assert len({image.tobytes() for image in pixels}) == 600
    assert cross_val_score(QuadraticDiscriminantAnalysis(), pixels.mean(axis=(1, 2)), labels).mean() < 0.75


def test_the_folder_is_written_once_and_restored_if_damaged():
    scene = demo_folder() / "water" / "007.png"
    written, content = scene.stat().st_mtime_ns, scene.read_bytes()
    demo_folder()
    assert scene.stat().st_mtime_ns == written
    scene.unlink()
    demo_folder()
    assert scene.read_bytes() == content
