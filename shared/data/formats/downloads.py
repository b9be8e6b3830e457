"""Data sets known by name: fetched once into the user's cache, and checked against their MD5."""

import os
import shutil
import tempfile
from pathlib import Path

from dares.shared.errors import DataError

CACHE_VARIABLE = "DARES_DATA_CACHE"
MIRROR_VARIABLE = "DARES_DATA_MIRROR"
PUBLISHER = "https://files.grouplens.org/datasets/movielens"
CHECKSUMS = {
    "ml-100k": "0e33842e24a9c977be4e0107933c0723",
    "ml-1m": "c4d9eecfca2ab87c1945afe126590906",
    "ml-10m": "ce571fd55effeba0271552578f2648bd",
    "ml-20m": "cd245b17a1ae2cc31bb14903e1204af3",
}
TIMEOUT_SECONDS = 30


def fetch(name: str) -> Path:
    """The folder of a known data set. It appears in the cache only once it is whole."""
    import pooch

    cache = Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("dares")).expanduser()
    folder = cache / name
    if folder.is_dir():
        return folder
    url = f"{(os.environ.get(MIRROR_VARIABLE) or PUBLISHER).rstrip('/')}/{name}.zip"
    remedy = f"set {MIRROR_VARIABLE} to a site that has {name}.zip, or give its unpacked folder"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        draft = tempfile.TemporaryDirectory(dir=cache)
    except OSError as error:
        raise DataError(f"cannot write {cache}: {error.strerror}; set {CACHE_VARIABLE}") from None
    with draft:
        archive, unpacked = Path(draft.name, "download.zip"), Path(draft.name, name)
        try:
            pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)(url, str(archive), None)
            if pooch.file_hash(str(archive), "md5") != CHECKSUMS[name]:
                raise DataError(f"{url} does not match its checksum; try again, or {remedy}")
            shutil.unpack_archive(archive, unpacked)
            unpacked.rename(folder)
        except OSError as error:
            if not folder.is_dir():  # which another process may have filled meanwhile
                status = getattr(getattr(error, "response", None), "status_code", None)
                reason = f"HTTP {status}" if status else type(error).__name__
                raise DataError(f"cannot download {url} ({reason}); {remedy}") from None
    return folder
