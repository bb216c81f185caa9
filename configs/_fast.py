"""The preset that trades a little accuracy for time: smaller images, fewer of them, and less to learn."""

FAST = {
    "data.image_size": 0,
    "data.size_range": (64, 160),
    "eval.each_epoch": False,
    "augment.rotate": 0.0,
    "augment.cutmix": 0.0,
    "train.images": 10_000,
    "train.batch_size": 16,
    "train.frozen_stages": 2,
}
