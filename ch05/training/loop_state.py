"""Whatever a training loop keeps from step to step, found among its variables.

So a scheduler, a second optimizer or a hand-made momentum is saved and resumed, with no list of
them to keep up to date.
"""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

DEVICES_OWN = ("fused", "foreach", "capturable")  # an optimizer's options that stay as they are


def stateful(variables: Mapping[str, Any], model: nn.Module) -> dict[str, Any]:
    found, seen = {}, {id(model), *map(id, model.modules()), *map(id, model.parameters())}

    def search(name: str, value: Any) -> None:
        if id(value) in seen or isinstance(value, type):
            return
        seen.add(id(value))
        if hasattr(value, "load_state_dict") or isinstance(value, Tensor | torch.Generator):
            found[name] = value
        elif isinstance(value, list | tuple | dict):
            items = value.values() if isinstance(value, dict) else value
            for number, item in enumerate(items):
                search(f"{name}.{number}", item)

    for name, value in variables.items():
        search(name, value)
    return found


def storable(value: Any) -> Any:
    """Only what `weights_only=True` will load again. Functions are rebuilt by the code itself."""
    if isinstance(value, dict):
        entries = {key: storable(item) for key, item in value.items()}
        return {key: item for key, item in entries.items() if item is not NotImplemented}
    if isinstance(value, list | tuple):
        items = [storable(item) for item in value]
        if any(item is NotImplemented for item in items):
            return NotImplemented
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, Tensor):
        return without_zero_rows(value.detach())
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, int | float | str | None) else NotImplemented


def without_zero_rows(tensor: Tensor) -> Tensor | dict[str, Any]:
    """AdamW's averages are zero for every token that was never an input: a fifth of the file."""
    if tensor.ndim != 2 or tensor.is_sparse or not tensor.is_floating_point():
        return tensor
    used = tensor.any(dim=1)
    return {"used_rows": used, "rows": tensor[used]} if 2 * used.sum() < len(used) else tensor


def expanded(value: Any) -> Any:
    if isinstance(value, dict) and value.keys() == {"used_rows", "rows"}:
        tensor = value["rows"].new_zeros(len(value["used_rows"]), value["rows"].shape[1])
        return tensor.index_put_((value["used_rows"],), value["rows"])
    if isinstance(value, dict):
        return {key: expanded(item) for key, item in value.items()}
    return type(value)(map(expanded, value)) if isinstance(value, list | tuple) else value


def state_of(thing: Any) -> Any:
    if isinstance(thing, torch.Generator):
        return thing.get_state()
    return storable(thing if isinstance(thing, Tensor) else thing.state_dict())


def restore(thing: Any, stored: Any) -> None:
    state = expanded(stored)
    if isinstance(thing, torch.Generator):
        thing.set_state(state)
    elif isinstance(thing, Tensor):
        thing.data = state.to(thing.device)
    elif isinstance(thing, torch.optim.Optimizer):
        own = thing.state_dict()["param_groups"]
        groups = [
            saved | {option: group[option] for option in DEVICES_OWN if option in group}
            for saved, group in zip(state.get("param_groups", own), own, strict=True)
        ]
        thing.load_state_dict({"state": state["state"], "param_groups": groups})
    else:
        thing.load_state_dict(state)


@contextmanager
def rehearsing(loop_globals: dict[str, Any], with_gradients: bool) -> Iterator[None]:
    """A resumed loop goes through its earlier steps with a loss that costs next to nothing. That
    draws the same batches, and brings the loop's own counters back to where they were."""

    def free_loss(model: nn.Module, *batch: object, **options: object) -> Tensor:
        zero = torch.zeros((), requires_grad=True)
        return zero + sum(p.sum() * 0 for p in model.parameters() if with_gradients)

    real_loss, loop_globals["batch_loss"] = loop_globals["batch_loss"], free_loss
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        loop_globals["batch_loss"] = real_loss
