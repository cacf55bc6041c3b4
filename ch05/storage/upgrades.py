"""Checkpoints of earlier releases, in today's format."""

from typing import Any

from ch05.storage.code import digest, release

Stored = dict[str, Any]
SAME_RESULTS = {"aabc3298eb83e889"}  # digests of releases whose runs this one repeats: 0.3.0


def upgraded(stored: Stored, beside_a_finished_run: bool) -> Stored:
    if stored["version"] == 1:
        stored = from_format_1(stored, beside_a_finished_run)
    if stored["version"] <= 2:
        return from_format_2(stored)
    if stored["code"]["digest"] in SAME_RESULTS:
        stored["code"]["digest"] = release()[0]
    return stored


def from_format_1(stored: Stored, beside_a_finished_run: bool) -> Stored:
    resume = {}
    if stored["resume"]:
        s = stored["settings"]
        per_block = s["n_heads"] * s["context_length"] + 2 * s["emb_dim"]
        per_token = s["emb_dim"] + s["n_layers"] * per_block
        offset = stored["step"] * s["batch_size"] * s["context_length"] * per_token
        optimizer = {"state": stored["resume"]["optimizer"]}
        resume["objects"] = {"optimizer": optimizer, "dropout": {"offset": offset}}
    restarted = not stored["outcome"] and beside_a_finished_run
    return stored | {"resume": resume, "edits": {}, "restarted": restarted}


def from_format_2(stored: Stored) -> Stored:
    def best_step(rows: list[Stored]) -> int:
        return min(rows, key=lambda row: row["val_loss"])["step"]

    # It kept the source of each edited definition, by the part of the code that it belongs to.
    edits = {part: sources for part, sources in stored.pop("edits").items() if sources}
    listing = "".join(
        f"# {name}\n{source or '# removed'}\n\n"
        for sources in edits.values()
        for name, source in sources.items()
    )
    version = digest(edits) if edits else release()[0]
    old, history = stored["resume"], stored["history"]
    resume: Stored = {"why_not": "format 1 kept no optimizer state once a run had finished"}
    if "objects" in old:
        resume = {"objects": old["objects"], "batches": [1] * stored["step"]}
    if "best_before_the_end" in old:
        best = {"best_weights": old["best_before_the_end"], "best_step": best_step(history[:-1])}
        resume["before_the_end"] = best
    return stored | {
        "code": {"digest": version, "edited": tuple(edits), "patch": listing},
        "settings": stored["settings"] | {"pretrained": stored["settings"].get("preset") == "gpt2"},
        "history": [row | {"cross_entropy": row["val_loss"]} for row in history],
        "best_step": best_step(history),
        "resume": resume,
    }
