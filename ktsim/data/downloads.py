"""The published benchmark datasets: where they are kept, and how they get there."""

import hashlib
import http.client
import logging
import os
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path
from tqdm import tqdm

from ktsim.config import CHECKOUT
from ktsim.errors import KtsimError
from ktsim.files import as_path, atomic

logger = logging.getLogger(__name__)

ORIGIN = (
    "https://raw.githubusercontent.com/theophilee/learner-performance-prediction/"
    "a7ae193aa6957003a764aed7c95b07666fd4f1da/data"
)
TRAIN, TEST, SKILL_MATRIX = "preprocessed_data_train.csv", "preprocessed_data_test.csv", "q_mat.npz"
CLOZE = "largerawsample.rda"
SPLIT_CREDIT = "Gervet, Koedinger, Schneider and Mitchell 2020"
_ASSISTMENTS = (
    "Feng, Heffernan and Koedinger 2009, User Modeling and User-Adapted Interaction 19:243-266",
    "do not re-identify anyone, and do not pass the data on",
)


@dataclass(frozen=True)
class Published:
    citation: str
    terms: str
    checksums: dict[str, str]  # git blob ids
    origin: str | None = None  # the address of its folder, unless that is under ORIGIN


PUBLISHED = {
    "statics": Published(
        "Koedinger et al. 2010, A Data Repository for the EDM community: The PSLC DataShop "
        "(dataset 507)",
        "for research, not commercial use; do not redistribute",
        {
            TRAIN: "9c34a7cd8314f83d83305b5c8dfd2b7f35bed94e",
            TEST: "92e523fe7c87eac8e09230c2a5b5820997a8a948",
        },
    ),
    "assistments15": Published(
        *_ASSISTMENTS,
        {
            TRAIN: "23239e577ffd95dc211e341add5c6bc4c85c0d18",
            TEST: "8f2a9e0285f49de829a5c1ae4fde3b98faae4e58",
        },
    ),
    "spanish": Published(
        "Lindsey, Shroyer, Pashler and Mozer 2014, Psychological Science 25(3):639-647",
        "published by its author, who asks for a citation",
        {
            TRAIN: "2be2ca8be09f51d2042f4149fe9b41ed25bb13ee",
            TEST: "9274a1d005ca28948c92eeee4c0075893f1719d8",
        },
    ),
    "assistments09": Published(
        *_ASSISTMENTS,
        {
            TRAIN: "477799a439f143d39ca9ca725a0e2ac31d70b3f0",
            TEST: "85259c1ac7d4c62cba2190891a5c108898a2c8ab",
            SKILL_MATRIX: "e55a977ebadccbb55243fdd7e8084820c11d750c",
        },
    ),
    "cloze": Published(
        "Pavlik, Eglington and Harrell-Williams 2021, Logistic Knowledge Tracing, IEEE "
        "Transactions on Learning Technologies 14(5) (DataShop dataset 5513)",
        "published by its authors in the R package LKT, under the GPL-3",
        {CLOZE: "741b711964450337805d9e5ffbb03284de58bfff"},
        "https://raw.githubusercontent.com/cran/LKT/9b5f1fe579ff98da71b6857f2c6439235f671cc9/data",
    ),
}


def data_folder() -> Path:
    if chosen := os.environ.get("KTSIM_DATA"):
        return as_path(chosen)
    return CHECKOUT / "data" if CHECKOUT else user_cache_path("ktsim")


def fetch(name: str) -> dict[str, Path]:
    """The dataset's files, checked, and downloaded first where they are missing."""
    dataset = PUBLISHED[name]
    logger.info("Terms of %s: %s.", name, dataset.terms)
    split = f"; for the split, {SPLIT_CREDIT}" if TEST in dataset.checksums else ""
    logger.info("Cite %s%s.", dataset.citation, split)
    mirror = os.environ.get("KTSIM_DATA_URL")
    folder = f"{mirror}/{name}" if mirror else dataset.origin or f"{ORIGIN}/{name}"
    paths = {file: data_folder() / name / file for file in dataset.checksums}
    for file, path in paths.items():
        if not path.exists():
            _download(f"{folder}/{file}", path, dataset.checksums[file])
        elif _blob_id(path.read_bytes()) != dataset.checksums[file]:
            raise KtsimError(
                f"{path} is not the published file: its checksum differs. Move it away to "
                "download it again, or read it with dataset=file."
            )
    return paths


def _download(url: str, path: Path, checksum: str) -> None:
    remedy = f"Save that file as {path}, or set KTSIM_DATA to the folder that has the datasets."
    content = bytearray()
    try:
        with urllib.request.urlopen(url, timeout=30) as reply:
            size = int(reply.headers.get("Content-Length", 0))
            with tqdm(total=size, desc=path.name, unit="B", unit_scale=True) as bar:
                while block := reply.read(1 << 16):
                    content += block
                    bar.update(len(block))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise KtsimError(f"Cannot download {url} ({error}). {remedy}") from None
    if _blob_id(content) != checksum:
        raise KtsimError(f"{url} arrived damaged: its checksum differs. {remedy}")
    with atomic(path, "set KTSIM_DATA to another folder") as partial:
        partial.write_bytes(content)


def _blob_id(content: bytes | bytearray) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()
