"""Folders and zip files, read alike. A zip is never unpacked."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from msfd_jax.data.images import check_file_size, list_folder, read_bytes
from msfd_jax.errors import InputError

MAX_ZIP_BYTES = 256 * 2**30  # unpacked


class Folder:
    """Files on disk."""

    def __init__(self, location: Path):
        self.location = location

    def paths(self) -> list[str]:
        """Every relative path. Those of folders end in a slash."""
        return list(list_folder(self.location))

    def read(self, path: str) -> bytes:
        return read_bytes(self.location / path)

    def stamp(self, path: str) -> tuple[int, ...]:
        """Changes when the file does, even if a copying tool keeps its size and date."""
        try:
            status = (self.location / path).stat()
        except OSError:  # reading it will say why
            return ()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Archive:
    """The members of an open zip file, with the methods of `Folder`."""

    def __init__(self, location: Path, archive: zipfile.ZipFile):
        self.location, self._archive = location, archive
        self._members = {member.filename.replace("\\", "/"): member for member in archive.infolist()}
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_ZIP_BYTES:
            raise InputError(
                f"{location} unpacks to {size >> 30:,} GiB, past the limit of {MAX_ZIP_BYTES >> 30}. "
                "If you trust it, unpack it and give the folder."
            )
        self._members = {path.removeprefix("./"): member for path, member in self._members.items()}
        for path, member in self._members.items():
            if path.startswith("/") or ".." in path.split("/"):
                raise InputError(f"{location} holds {path}, which points outside it. Make the zip again.")
            if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InputError(f"{location} has a password or a rare compression. Give it unpacked.")

    def paths(self) -> list[str]:
        return list(self._members)

    def read(self, path: str) -> bytes:
        member, name = self._members[path], str(self.location / path)
        check_file_size(member.file_size, name)
        try:
            with self._archive.open(member) as stream:
                return stream.read(member.file_size)  # no more, whatever it inflates to
        except (zipfile.BadZipFile, zlib.error, EOFError):
            raise InputError(f"{name} is damaged. Copy or download the zip again.") from None

    def stamp(self, path: str) -> tuple[int, ...]:
        return self._members[path].file_size, self._members[path].CRC


@contextlib.contextmanager
def open_archive(location: Path) -> Iterator[Archive]:
    try:
        archive = zipfile.ZipFile(location, metadata_encoding="utf-8")  # macOS does not mark its UTF-8
    except (zipfile.BadZipFile, NotImplementedError):
        raise InputError(f"{location} is truncated or not a zip file. Copy or download it again.") from None
    except UnicodeDecodeError:
        raise InputError(f"{location} has names that are not UTF-8. Unpack it and give the folder.") from None
    with archive:
        yield Archive(location, archive)
