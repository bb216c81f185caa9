"""Dividing a source into training, validation and test images.

Splits are made from names, never from pixels, so that a run can leave its test images unread and still
train and validate on the same images as one that reads them.
"""

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from msfd_jax.data.sources import Item, Source, stem
from msfd_jax.data.tables import clean_path, list_names, read_table
from msfd_jax.errors import InputError

SPLITS = ("train", "val", "test")
LEFT_OUT = ""


def shuffle_key(item: Item, salt: str) -> bytes:
    """Orders images at random, the same way on any machine and whatever other images there are."""
    return hashlib.sha256(f"{salt}/{stem(item.path)}".encode()).digest()


def apply_splits_file(source: Source, name: str, note_unlisted: bool = True) -> None:
    """Gives the source's images the splits in a CSV of path,split, and drops those that it does not list."""
    if not (file := Path(name).expanduser()).is_file():
        raise InputError(f"The splits file {name} does not exist. Give a CSV of path,split, or none.")
    matches, paths = defaultdict(list), [clean_path(item.path) for item in source.items]
    for index, path in enumerate(paths):
        matches[stem(path)].append(index)
    chosen: dict[int, str] = {}
    unknown = []
    for line, row in read_table(file.read_bytes(), name, ("path", "split")).items():
        parts = row["path"].split("/")
        tails = ("/".join(parts[start:]) for start in range(len(parts)))  # it may name wrapper folders
        if not (tail := next((tail for tail in tails if stem(tail) in matches), None)):
            unknown.append(row["path"])
            continue
        for index in [i for i in matches[stem(tail)] if paths[i] == tail] or matches[stem(tail)]:
            if chosen.setdefault(index, row["split"]) != row["split"]:
                raise InputError(f"{name}, line {line}, gives {paths[index]} a second split. Keep one.")
    if not chosen:
        raise InputError(
            f"No path in {name}, such as {unknown[0]}, is in {source.name}. Write them like {paths[0]}."
        )
    if unknown:
        source.note("Missing images", f"{len(unknown):,} in {name} do not exist: {list_names(unknown)}")
    if note_unlisted and (unlisted := [path for index, path in enumerate(paths) if index not in chosen]):
        source.note(
            "Unlisted images", f"{len(unlisted):,} not in {name} are left out: {list_names(unlisted)}"
        )
    source.items = [source.items[index]._replace(split=chosen[index]) for index in sorted(chosen)]


def number_groups(items: Sequence[Item]) -> np.ndarray:
    """For each image, the index of the first image in its group. Without a group, an image is alone."""
    first: dict[str, int] = {}
    return np.array([first.setdefault(item.group, i) if item.group else i for i, item in enumerate(items)])


def hold_out(
    items: Sequence[Item], units: np.ndarray, splits: np.ndarray, into: str, share: float, seed: int
) -> None:
    """Moves `share` of each class's training images to the split `into`, in whole units.

    Every class keeps some training images, and gives up some if it has a second unit.
    """
    members = defaultdict(list)
    for index in np.flatnonzero(splits == "train").tolist():
        members[units[index]].append(index)
    order = sorted(members.values(), key=lambda unit: shuffle_key(items[unit[0]], f"{seed}/{into}"))
    totals = Counter(items[index].label for unit in order for index in unit)
    wanted = {label: max(1, round(round(share * total, 6))) for label, total in totals.items()}
    held: Counter[str] = Counter()

    def gain(label: str, count: int) -> float:
        before = wanted[label] - held[label]
        return (abs(before) - abs(before - count)) / totals[label]

    for last_resort in (False, True):
        for unit in sorted(order, key=len) if last_resort else order:
            if last_resort and len(held) == len(totals):
                return
            counts = Counter(items[index].label for index in unit).items()
            if splits[unit[0]] != "train" or any(held[label] + n >= totals[label] for label, n in counts):
                continue
            if any(not held[c] for c, _ in counts) if last_resort else sum(gain(*c) for c in counts) > 0:
                splits[unit] = into
                held.update(dict(counts))


def make_splits(
    source: Source, seed: int, train_share: float, validation: float
) -> tuple[np.ndarray, np.ndarray, str]:
    """Each image's split, whether it is free to follow a copy of itself, and the kind of split in words."""
    items = source.items
    splits = np.array([item.split or "train" for item in items], "U5")
    if not validation:
        splits[splits == "val"] = "train"
    shares = {"test": 1 - train_share, "val": validation}
    missing = {split: share for split, share in shares.items() if share > 0 and split not in splits}
    units, given = number_groups(items), bool(items[0].split)
    if divided := _divided_groups(items, splits):
        source.note("Divided groups", f"the given split separates images of {list_names(divided)}")
    kind = "by group" if any(item.group for item in items) else "at random"
    outlines = None
    if missing:
        from msfd_jax.data import blocks

        outlines = blocks.read_outlines(source, splits == "train")
    if outlines is not None:
        if (spatial := blocks.spatial_units(source, outlines, units)) is None:
            outlines = None
        else:
            units, kind = spatial, "by spatial block"
    for split, share in missing.items():
        hold_out(items, units, splits, split, share, seed)
    if outlines is not None:
        blocks.leave_out_overlaps(source, outlines, splits, list(missing))

    made = f"{' and '.join(reversed(missing))} held out {kind}, stratified by class, with seed {seed}"
    free = (np.bincount(units)[units] == 1) & np.isin(splits, ["train", *missing])
    return splits, free, ("given" + f"; {made}" * bool(missing) if given else made if missing else "none")


def _divided_groups(items: Sequence[Item], splits: np.ndarray) -> list[str]:
    pairs = {(item.group, split) for item, split in zip(items, splits, strict=True) if item.group}
    return sorted(group for group, count in Counter(group for group, _ in pairs).items() if count > 1)


def separate_copies(source: Source, splits: np.ndarray, free: np.ndarray, hashes: Sequence[str]) -> None:
    """Leaves no pixels in two splits. The test split keeps its images, then the validation split.

    A copy follows them if both splits were made here and no group holds it back; otherwise it is left out.
    An image that was not read has no hash.
    """
    _keep_small_classes(source.items, splits, free, hashes)
    keepers: dict[str, int] = {}
    dropped = []
    for index in np.concatenate([np.flatnonzero(splits == split) for split in reversed(SPLITS)]).tolist():
        keeper = keepers.setdefault(hashes[index], index) if hashes[index] else index
        if splits[keeper] == splits[index]:
            continue
        if free[index] and source.items[keeper].split in ("", "train"):
            splits[index] = splits[keeper]
        else:
            splits[index] = LEFT_OUT
            dropped.append(f"{source.items[index].path} (as {source.items[keeper].path} in {splits[keeper]})")
    if dropped:
        source.note(
            "Copies left out", f"{len(dropped):,} repeat a held-out image: {list_names(dropped, 100)}"
        )


def _keep_small_classes(
    items: Sequence[Item], splits: np.ndarray, free: np.ndarray, hashes: Sequence[str]
) -> None:
    """Undoes the made split of a class whose every training image is a copy of a held-out one."""
    held = set(itertools.compress(hashes, splits != "train"))
    learnt = {item.label for item, digest in zip(items, hashes, strict=True) if digest not in held}
    splits[free & [item.label not in learnt and bool(hashes[i]) for i, item in enumerate(items)]] = "train"
