"""GPT-2's published files, from huggingface.co or from what an earlier run downloaded."""

import hashlib
from pathlib import Path

from ch05.errors import UserError, require
from ch05.files.paths import data_folder

REPOSITORY = "openai-community/gpt2"
SHA256 = {
    "merges.txt": "1ce1664773c50f3e0cc8842619a93edc4624525b728b188a9e0be33b7726adc5",
    "vocab.json": "196139668be63f3b5d6574427317ae82f612a97c5d1cdaf36ed2256dbf636783",
    "model.safetensors": "248dfc3911869ec493c76e65bf2fcf7f615828b0254c12b473182f0f81d3a707",
}


def is_intact(path: Path, name: str) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == SHA256[name]


def gpt2_file(name: str) -> Path:
    import huggingface_hub as hub  # slow to import, and `--help` can do without

    by_hand = data_folder() / "gpt2" / name
    address = hub.hf_hub_url(REPOSITORY, name)
    advice = f"Download {address} and save it as {by_hand}"
    if by_hand.exists():
        require(is_intact(by_hand, name), f"{by_hand} is not GPT-2's {name}. {advice}")
        return by_hand
    cached = hub.try_to_load_from_cache(REPOSITORY, name)  # asks no server
    try:
        path = Path(cached if isinstance(cached, str) else hub.hf_hub_download(REPOSITORY, name))
    except Exception as error:  # the hub's HTTP client has errors with no common base
        raise UserError(f"could not fetch {name} ({type(error).__name__}). {advice}") from error
    if not is_intact(path, name):
        path.resolve().unlink()  # the cache holds a link to the real file
        path.unlink(missing_ok=True)
        raise UserError(f"the download of {name} was damaged. Try again, or: {advice}")
    return path
