"""What a loop keeps from step to step: saving what was named, and noticing what was not."""

import pickle
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from ch05.errors import UserError

import numpy as np
import torch
from torch import Tensor, nn

DEVICES_OWN = ("fused", "foreach", "capturable")  # an optimizer's options that stay as they are


def storable(value: Any) -> Any:
    """As `weights_only=True` will load it again."""
    if isinstance(value, dict):
        return {storable(key): storable(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(storable, value))
    if isinstance(value, Tensor):
        return without_zero_rows(value.detach())
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, int | float | str | None):
        return value
    raise UserError(f"a checkpoint cannot hold a {type(value).__name__}")


def without_zero_rows(tensor: Tensor) -> Tensor | dict[str, Any]:
    """AdamW's averages are zero for every token that was never an input: a fifth of the file."""
    if tensor.ndim != 2 or tensor.is_sparse or not tensor.is_floating_point():
        return tensor
    used = tensor.any(dim=1)
    return {"used_rows": used, "rows": tensor[used]} if 2 * used.sum() < len(used) else tensor


def expanded(value: Any, device: torch.device) -> Any:
    if isinstance(value, dict) and value.keys() == {"used_rows", "rows"}:
        tensor = value["rows"].new_zeros(len(value["used_rows"]), value["rows"].shape[1])
        return tensor.index_put_((value["used_rows"],), value["rows"]).to(device)
    if isinstance(value, dict):
        return {key: expanded(item, device) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(expanded(item, device) for item in value)
    return value.to(device) if isinstance(value, Tensor) and value.ndim else value


def state_of(thing: Any) -> Any:
    if isinstance(thing, torch.Generator):
        return thing.get_state()
    if not hasattr(thing, "state_dict") and not isinstance(thing, Tensor | dict | list):
        raise UserError(
            f"keep= cannot put back the type {type(thing).__name__}. It takes a dict, a list, "
            "a tensor, a torch.Generator, or anything with state_dict and load_state_dict"
        )
    return storable(thing.state_dict() if hasattr(thing, "state_dict") else thing)


def restore(thing: Any, stored: Any, device: torch.device) -> None:
    state = expanded(stored, device)
    if isinstance(thing, torch.Generator):
        thing.set_state(stored)
    elif isinstance(thing, Tensor):
        thing.data = state.to(thing.device)
    elif isinstance(thing, torch.optim.Optimizer):
        own = thing.state_dict()["param_groups"]
        groups = [
            saved | {option: group[option] for option in DEVICES_OWN if option in group}
            for saved, group in zip(state.get("param_groups", own), own, strict=True)
        ]
        thing.load_state_dict({"state": state["state"], "param_groups": groups})
    elif hasattr(thing, "load_state_dict"):
        thing.load_state_dict(state)
    else:
        thing.clear()
        (thing.update if isinstance(thing, dict) else thing.extend)(state)


def unsaved_values(roots: Iterable[Any], saved: set[int], edited: Collection[str]) -> Iterator[Any]:
    """All that the model and the `edited` modules hold besides what is `saved`. If it changes in
    training, as a counter does, a resumed run would lack it."""
    for value in roots:
        if id(value) in saved:
            continue
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        if isinstance(value, dict | list | tuple | set | deque):
            inside = list(value.values() if isinstance(value, dict) else value)
            yield len(inside)
        elif hasattr(value, "__dict__") and (isinstance(value, nn.Module) or home in edited):
            saved = saved | {id(value)}
            inside = [item for name, item in vars(value).items() if not name.endswith("__")]
            inside += [type(value), getattr(value, "__wrapped__", None)]
            if isinstance(value, FunctionType):
                inside += [value.__defaults__, *(c.cell_contents for c in value.__closure__ or ())]
        else:
            inside = []
            yield snapshot(value)
        yield from unsaved_values(inside, saved, edited)


def snapshot(value: Any) -> object:
    if isinstance(value, Tensor | torch.Generator):
        tensor = value if isinstance(value, Tensor) else value.get_state()
        return hash(tensor.detach().cpu().float().numpy().tobytes())
    try:
        return id(value) if callable(value) else hash(pickle.dumps(value))
    except Exception:  # an open file, a running generator: there is no telling if it has moved
        return id(value) if isinstance(value, ModuleType | property) else object()
