"""What a learner has changed in the code, so that no run is shown as another code's result.

`released.json` holds a digest of each definition as we released it. A run stores the source of
those that differ.
"""

import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ch05.training.definitions import definitions, digest

RELEASED = Path(__file__).with_name("released.json")
ROOTS = {
    "model": [("ch05.gpt", "GPT"), ("ch05.gpt", "GPTConfig")],
    "training": [
        ("ch05.03_train", "main"),
        ("ch05.loader", "split"),
        ("ch05.settings", "Settings"),
    ],
    "sampling": [("ch05.gpt", "generate")],
}
Sources = dict[str, str]  # by name. A definition that was removed has ""


def differing(ours: Sources, theirs: Sources) -> list[str]:
    pairs = [{(name, digest(source)) for name, source in side.items()} for side in (ours, theirs)]
    return sorted({name for name, _ in pairs[0] ^ pairs[1]})


@dataclass(frozen=True)
class Edits:
    model: Sources = field(default_factory=dict)
    training: Sources = field(default_factory=dict)  # the loader, the loss and the loop
    sampling: Sources = field(default_factory=dict)  # decides a run's samples, not its weights

    def __bool__(self) -> bool:
        return bool(self.model or self.training or self.sampling)

    @property
    def of_weights(self) -> Sources:
        return self.model | self.training

    def differences(self, other: "Edits") -> list[str]:
        return differing(self.of_weights, other.of_weights)

    @property
    def tag(self) -> str:
        digests = sorted((name, digest(source)) for name, source in self.of_weights.items())
        return f"edit-{digest(repr(digests))[:6]}" if digests else ""


def present_code() -> dict[str, Sources]:
    code = {part: definitions(roots) for part, roots in ROOTS.items()}
    # Training uses the model, whose definitions are listed once.
    code["training"] = {
        name: source for name, source in code["training"].items() if name not in code["model"]
    }
    return code


def snapshot() -> dict[str, dict[str, str]]:
    code = present_code().items()
    return {part: {name: digest(text) for name, text in sources.items()} for part, sources in code}


@cache
def released() -> dict[str, dict[str, str]]:
    return json.loads(RELEASED.read_bytes())


def present_edits() -> Edits:
    edits = {}
    for part, sources in present_code().items():
        before = released()[part]
        edits[part] = {
            name: new for name, new in sources.items() if digest(new) != before.get(name)
        }
        # Other names go only when a line that used them has changed. A member can go alone.
        owners = {name: name.split(".")[0] for name in before if name not in sources}
        edits[part] |= {name: "" for name, owner in owners.items() if owner in sources}
    return Edits(**edits)
