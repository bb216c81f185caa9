"""The public sets that `tfds:NAME` downloads from the Hugging Face Hub. docs/data.md credits them."""

import contextlib
import dataclasses
import hashlib
import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

import filelock

from msfd_jax.data.sources import open_source
from msfd_jax.errors import InputError
from msfd_jax.files import cache_folder

_PATIENCE = 5  # seconds

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class NamedSet:
    repository: str
    revision: str
    file: str  # or a pattern
    md5: str  # empty if none is known
    images: int
    homepage: str
    side: int = 0  # pixels
    ground_size: float = 0.0  # metres a pixel
    classes: str = ""  # the letters of each name, in lower case


NAMED_SETS = {
    "uc_merced": NamedSet(
        "torchgeo/ucmerced",
        "7c5ef3454d9b1cccfa7ccde0c01fc8f00a45909a",
        "UCMerced_LandUse.zip",
        "5b7ec56793786b6dc8a908e8854ac0e4",
        2100,
        "https://huggingface.co/datasets/torchgeo/ucmerced",
        256,
        0.3,
        "agricultural airplane baseballdiamond beach buildings chaparral denseresidential forest freeway "
        "golfcourse harbor intersection mediumresidential mobilehomepark overpass parkinglot river "
        "runway sparseresidential storagetanks tenniscourt",
    ),
    "eurosat": NamedSet(
        "torchgeo/eurosat",
        "c877bcd43f099cd0196738f714544e355477f3fd",
        "EuroSAT.zip",
        "c8fa014336c82ac7804f0398fcb19387",
        27000,
        "https://huggingface.co/datasets/torchgeo/eurosat",
        64,
        10.0,
        "annualcrop forest herbaceousvegetation highway industrial pasture permanentcrop residential "
        "river sealake",
    ),
    "siri_whu": NamedSet(
        "jonathan-roberts1/SIRI-WHU",
        "main",
        "*.parquet",
        "",
        2400,
        "https://figshare.com/articles/dataset/SIRI_WHU_Dataset/8796980",
        200,
        2.0,
        "agriculture commercial harbor idleland industrial meadow overpass park pond residential river water",
    ),
}


def known_ground_size(source: str, class_names: Sequence[str], side: int) -> float | None:
    """That of a public set, whose files do not give it. A copy is known by its classes and image size."""
    letters = {"".join(filter(str.isalpha, name.lower())) for name in class_names}
    for name, known in NAMED_SETS.items():
        if source == f"tfds:{name}" or (letters, side) == (set(known.classes.split()), known.side):
            return known.ground_size
    return None


def fetch(name: str) -> Path:
    """A zip of the images of `tfds:NAME`. Once it is there, a named set needs no network."""
    folder = cache_folder() / "sets"
    folder.mkdir(parents=True, exist_ok=True)
    if name not in NAMED_SETS:
        from msfd_jax.data import tfds_sets

        return tfds_sets.find_prepared(name, folder, NAMED_SETS)
    archive, downloads = folder / f"{name}.zip", folder / f"{name}-download"
    with filelock.FileLock(folder / f"{name}.lock"):
        if not archive.exists():
            files = _download(name, downloads)
            try:
                _prepare(name, files, archive)
            except InputError as error:
                raise InputError(f"{error} {_by_hand(name)}") from error
            finally:
                shutil.rmtree(downloads, ignore_errors=True)
    return archive


def _by_hand(name: str) -> str:
    return f"Get the set from {NAMED_SETS[name].homepage} and pass --config.data.source=FOLDER_OR_ZIP."


def _download(name: str, folder: Path) -> list[Path]:
    import huggingface_hub as hub

    named, api = NAMED_SETS[name], hub.HfApi()
    log.info("Downloading %s from %s", named.repository, api.endpoint)
    try:
        # Downloads retry for minutes. This fails at once if the Hub cannot be reached.
        listing = api.dataset_info(named.repository, revision=named.revision, timeout=_PATIENCE)
        files = sorted(
            file.rfilename for file in listing.siblings or () if fnmatch(file.rfilename, named.file)
        )
        return [
            Path(
                api.hf_hub_download(
                    named.repository, file, repo_type="dataset", revision=listing.sha, cache_dir=folder
                )
            )
            for file in files
        ]
    except Exception as error:  # the Hub's client passes on the errors of whichever HTTP library it uses
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise InputError(
            f"tfds:{name} did not download from {api.endpoint} ({cause}). {_by_hand(name)} "
            "Or set HF_ENDPOINT to a mirror."
        ) from error


def _prepare(name: str, files: Sequence[Path], archive: Path) -> None:
    from msfd_jax.data import tfds_sets

    named = NAMED_SETS[name]
    if not files:
        raise InputError(f"{named.repository} no longer holds {named.file}.")
    with contextlib.ExitStack() as stack:
        if named.md5:
            if hashlib.file_digest(stack.enter_context(files[0].open("rb")), "md5").hexdigest() != named.md5:
                raise InputError(f"The download of {named.file} is damaged: its MD5 is not {named.md5}.")
            source = stack.enter_context(open_source(str(files[0])))
            labels = [item.label for item in source.items]
            images: Iterator[tuple[str, bytes]] = ((item.path, source.read(item)) for item in source.items)
        else:
            labels = _parquet_labels(files)
            images = _parquet_images(files)
        if len(labels) != named.images:
            log.warning(
                "tfds:%s has %d images, and the published set has %d.", name, len(labels), named.images
            )
        builder = tfds_sets.prepare(name, archive.parent, labels, images)
    tfds_sets.write_zip(builder, archive)


def _parquet_labels(files: Sequence[Path]) -> list[str]:
    from pyarrow import parquet

    try:
        schema = parquet.read_schema(files[0])
        schema.field("image").type.field("bytes")
        names = json.loads(schema.metadata[b"huggingface"])["info"]["features"]["label"]["names"]
        columns = (parquet.read_table(file, columns=["label"])["label"] for file in files)
        return [names[label] for column in columns for label in column.to_pylist()]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"The download {files[0].name} is not a table of images and named labels."
        ) from error


def _parquet_images(files: Sequence[Path]) -> Iterator[tuple[str, bytes]]:
    from pyarrow import parquet

    batches = (
        batch for file in files for batch in parquet.ParquetFile(file).iter_batches(64, columns=["image"])
    )
    for batch in batches:
        yield from ((image.get("path") or "", image["bytes"]) for image in batch["image"].to_pylist())
