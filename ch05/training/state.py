"""What a loop keeps from step to step: saving what was named, and noticing what was not."""

import io
import pickle
from collections.abc import Collection, Iterable
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

from ch05.errors import UserError

import numpy as np
import torch
from torch import Tensor, nn

CACHED_FUNCTION = type(cache(len))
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


class Unsaved(pickle.Pickler):
    """All that the `edited` modules hold, and the model, apart from what is `saved`. If that
    changes in training, as a counter does, a resumed run would lack it."""

    def __init__(self, saved: Iterable[Any], edited: Collection[str]) -> None:
        super().__init__(file := io.BytesIO())
        self.file, self.seen, self.edited = file, set(map(id, saved)), edited

    def persistent_id(self, value: Any) -> object:
        """What to pickle in place of code, which pickle only names, and of tensors."""
        if isinstance(value, Tensor):
            numbers = id(value) in self.seen or value.detach().cpu().double().numpy().tobytes()
            return hash(numbers), value.requires_grad, vars(value), value._backward_hooks
        is_code = isinstance(value, ModuleType | type | FunctionType | CACHED_FUNCTION)
        home = is_code and (value.__name__ if isinstance(value, ModuleType) else value.__module__)
        if id(value) in self.seen or isinstance(value, property | classmethod | staticmethod):
            return id(value)
        if home not in self.edited and not isinstance(value, nn.Module):
            return id(value) if is_code else None
        self.seen.add(id(value))
        inside = [item for name, item in vars(value).items() if not name.endswith("__")]
        if isinstance(value, FunctionType):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            inside += [value.__defaults__, value.__kwdefaults__, cells]
        return type(value), inside, isinstance(value, CACHED_FUNCTION) and value.cache_info()

    def of(self, *roots: Any) -> object:
        try:
            self.dump(roots)
        except Exception:  # an open file, a running generator: there is no telling if it has moved
            return object()
        return self.file.getvalue()
