"""A source as decoded, split examples."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Sequence

import numpy as np

from msfd_jax.data import blocks, named, survey
from msfd_jax.data.examples import Examples, decode_examples
from msfd_jax.data.preprocessing import Footprint, Preprocessing
from msfd_jax.data.sources import Source, open_source
from msfd_jax.data.splits import (
    SPLITS,
    apply_splits_file,
    hold_out,
    make_splits,
    number_groups,
    separate_copies,
)
from msfd_jax.errors import InputError

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """All that training needs to know of a source."""

    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    footprint: Footprint
    train: Examples
    val: Examples
    test: Examples
    unlabeled: tuple[Examples, ...]  # whose labels mean nothing
    assignments: tuple[tuple[str, str], ...]  # (path, split), valid as a splits file
    fingerprint: str  # of pixels, labels and splits, wherever the files are
    summary: tuple[tuple[str, str], ...]  # (heading, text)


def load_dataset(
    source: str,
    *,
    splits: str = "",
    split_seed: int = 0,
    train_share: float = 0.8,
    validation: float = 0.125,
    image_size: int = 0,
    size_range: Sequence[int] = (128, 224),
    bands: Sequence[int] = (),
    ground_size: float = 0.0,
    scaling: str = "standard",
    labeled_share: float = 1.0,
    unlabeled: str = "",
    read_test: bool = True,
) -> Dataset:
    """Lists, splits and decodes a source. The keywords are those of `config.data`; see docs/data.md.

    With `read_test=False`, `test` is empty, and its images are decoded only to keep them out of `unlabeled`.
    """
    sizes = (image_size, image_size) if image_size else size_range
    if scaling not in survey.SCALINGS:
        raise InputError(f"data.scaling is {scaling!r}. Choose {' or '.join(survey.SCALINGS)}.")
    with open_source(str(source)) as found:
        if splits:
            apply_splits_file(found, str(splits))
        items, class_names = found.items, _class_names(found)
        if len(class_names) < 2:
            raise InputError(
                f"{source} has one class, {class_names[0]}. Give a source with two or more, such as the "
                "folder above the class folders."
            )
        assigned, free, kind = make_splits(found, split_seed, train_share, validation)
        sample = survey.choose_sample(items, assigned)
        unscaled, footprints = survey.inspect(found, sample, sizes, bands)
        read = np.flatnonzero(np.isin(assigned, SPLITS if read_test or unlabeled else SPLITS[:2]))
        examples = decode_examples(found, [items[index] for index in read], class_names, unscaled)

        hashes = [""] * len(items)
        for index, digest in zip(read, examples.hashes, strict=True):
            hashes[index] = digest
        separate_copies(found, assigned, free, hashes)
        survey.check_classes(found, assigned)
        # If a sampled image was a copy of a test image, a run on this run's splits.csv samples another.
        if (resample := survey.choose_sample(items, assigned)) != sample:
            settled, footprints = survey.inspect(found, resample, sizes, bands)
            if settled != unscaled:
                unscaled = settled
                examples = decode_examples(found, [items[index] for index in read], class_names, unscaled)
        outlines = blocks.read_outlines(found, np.isin(assigned, SPLITS[1:])) if unlabeled else None

    train, val, test = (examples.select(np.flatnonzero(assigned[read] == split)) for split in SPLITS)
    if read_test and train_share < 1 and not len(test):
        raise InputError(f"{source} has too few images or groups to keep any for testing. Add more.")
    facts = examples._records.facts
    preprocessing = survey.fit_scaling(unscaled, train.facts("figures"), scaling)
    footprint = survey.typical_footprint(found, footprints, ground_size)
    if not footprint.ground_size:
        published = named.known_ground_size(str(source), class_names, footprint.width)
        footprint = dataclasses.replace(footprint, ground_size=published)
    summary = [
        *survey.describe_classes(items, assigned, kind),
        *survey.describe_pixels(facts, preprocessing, footprint),
        *survey.describe_duplicates(found, hashes),
    ]
    pool = []
    if unlabeled:
        from msfd_jax.data.unlabeled import Known, load_unlabeled

        known = Known(preprocessing, footprint, set(train.hashes), {*val.hashes, *test.hashes}, outlines)
        extra, text = load_unlabeled(str(unlabeled), known)
        pool.append(extra)
        summary.append(("Without labels", text))
    if labeled_share < 1:
        hold_out(items, number_groups(items), parts := assigned.copy(), "bare", 1 - labeled_share, split_seed)
        bare = parts[assigned == "train"] == "bare"
        pool.append(train.select(np.flatnonzero(bare)))
        train = train.select(np.flatnonzero(~bare))
        summary.append(
            ("Labels hidden", f"those of {bare.sum():,} training images, which leaves {len(train):,}")
        )
    test = test if read_test else test.select([])
    for heading, text in summary:
        log.info("%s: %s", heading, text)
    return Dataset(
        class_names,
        preprocessing,
        footprint,
        train,
        val,
        test,
        tuple(filter(len, pool)),
        assignments=tuple(
            (i.path, split) for i, split in zip(items, assigned.tolist(), strict=True) if split
        ),
        fingerprint=_fingerprint(class_names, (train, val, test, *pool)),
        summary=(*summary, *found.notes),
    )


def load_examples(
    source: str, preprocessing: Preprocessing, *, splits: str = "", split: str | None = None
) -> tuple[Examples, tuple[str, ...]]:
    """A labelled set as a trained model takes it, and the class names that its labels index.

    `split` keeps one split, of the file `splits` or else of the source's own.
    """
    with open_source(str(source)) as found:
        if splits:
            apply_splits_file(found, str(splits), note_unlisted=split is None)
        if not (items := [item for item in found.items if split in (None, item.split)]):
            raise InputError(f"{splits or source} has no {split} split. Give a splits file with one.")
        class_names = _class_names(found)
        return decode_examples(found, items, class_names, preprocessing), class_names


def _class_names(source: Source) -> tuple[str, ...]:
    return tuple(sorted({item.label for item in source.items}))


def _fingerprint(class_names: Sequence[str], splits: Sequence[Examples]) -> str:
    content = [class_names, *([examples.hashes, examples.labels.tolist()] for examples in splits)]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]
