"""Downloading a model's files from their authors into the user's cache."""

import hashlib
import os
import sys
from pathlib import Path
from typing import NamedTuple

import platformdirs

from jdarknet.formats.errors import DarknetError
from jdarknet.published.catalogue import Remote, model_named

FOLDER_VARIABLE = "JDARKNET_MODELS"


class Files(NamedTuple):
    cfg: Path
    weights: Path
    names: Path


def folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or platformdirs.user_cache_path("jdarknet") / "models").expanduser()


def files_of(name: str) -> Files:
    """Where a model is kept."""
    return Files(*(folder() / f"{name}.{suffix}" for suffix in Files._fields))


def download(name: str) -> Files:
    """Fetches a published model, unless it is there already. Every file's checksum is checked, each time.

    The files go into the user's cache, or the folder that `JDARKNET_MODELS` names.

    Args:
        name: one that `jdarknet models` lists.

    Returns:
        The paths of its `cfg`, `weights` and `names`.

    Raises:
        DarknetError: if a file cannot be had. It says what to download by hand, and where to put it.

    Example:
        >>> jd.download("yolov4tiny")
        Traceback (most recent call last):
        jdarknet.formats.errors.DarknetError: yolov4tiny: is no published model; did you mean yolov4-tiny?
    """
    model, files = model_named(name), files_of(name)
    remotes = model.cfg, model.weights, model.names
    missing = {path: remote for path, remote in zip(files, remotes) if not _is_whole(path, remote)}
    for path, remote in list(missing.items()):
        if cause := _attempt(remote, path):
            lines = [f"{name}: cannot fetch {remote.url}: {cause}", "To do without, save these by hand:"]
            for each, wanted in missing.items():
                lines += [f"  {wanted.url}", f"    as {each}" + " (the one there has another checksum)" * each.exists()]
            raise DarknetError("\n".join(lines))
        del missing[path]
    return files


def _is_whole(path: Path, remote: Remote) -> bool:
    algorithm, _, digest = remote.checksum.partition(":")
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == digest


def _attempt(remote: Remote, path: Path) -> str | None:
    """What went wrong, if anything did. A file that is cut short or altered never takes the name."""
    import pooch
    import requests

    downloader = pooch.HTTPDownloader(progressbar=bool(sys.stderr and sys.stderr.isatty()), chunk_size=1 << 16)
    try:
        pooch.retrieve(remote.url, remote.checksum, path.name, path.parent, downloader=downloader)
    except requests.RequestException as error:
        return (
            "the connection failed" if error.response is None else f"the server answered {error.response.status_code}"
        )
    except OSError as error:
        return f"cannot write in {path.parent}: {error.strerror or error}; {FOLDER_VARIABLE} names another folder"
    except ValueError:
        return "what arrived does not have the published checksum"
    return None
