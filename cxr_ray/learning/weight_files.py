"""Reading the tensors of a weight file, without running any code that a pickle may hold."""

import io
import pickle
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Collection, Iterator
from types import SimpleNamespace
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from cxr_ray.errors import InputError
from cxr_ray.model_file import is_safetensors

TENSOR_BUILDERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_parameter")
MAX_NESTING = 20


class Placeholder:
    """Stands in for any class or function that a pickle names. It only keeps its state."""

    def __init__(self, *arguments: object, **keywords: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __setitem__(self, key: object, value: object) -> None:
        vars(self).setdefault("items", {})[key] = value

    def extend(self, values: object) -> None:
        pass

    append = extend


class TensorUnpickler(pickle.Unpickler):
    """PyTorch's `weights_only` refuses a whole model, and a checkpoint that holds its arguments."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in TENSOR_BUILDERS:
            return lambda *arguments: getattr(torch._utils, name)(*arguments)
        return type("Placeholder", (Placeholder,), {"__module__": "builtins"})


def read_tensors(weight_file: bytes) -> dict[str, Tensor]:
    """Every tensor under its dotted name, such as `model.conv1.weight` in a checkpoint."""
    try:
        if is_safetensors(weight_file):
            return safetensors.torch.load(weight_file)
        return dict(_named_tensors(_unpickle(weight_file)))
    except InputError:
        raise
    except Exception as error:
        raise InputError("it is not a whole safetensors file or PyTorch state dict") from error


def without_prefix(tensors: dict[str, Tensor], wanted: Collection[str]) -> dict[str, Tensor]:
    """The tensors below the prefix, such as `module.backbone.`, that has most of the wanted names.

    A checkpoint may hold several networks. A teacher or a moving average is then the better one.
    """
    last = max(wanted, key=len)
    prefixes = [name.removesuffix(last) for name in tensors if f".{name}".endswith(f".{last}")]

    def merit(prefix: str) -> tuple[int, bool, int]:
        is_averaged = "teacher" in prefix or "ema." in prefix
        return sum(prefix + name in tensors for name in wanted), is_averaged, -len(prefix)

    best = max(prefixes, key=merit, default="")
    return {name.removeprefix(best): x for name, x in tensors.items() if name.startswith(best)}


def _unpickle(data: bytes) -> object:
    parts = zipfile.ZipFile(io.BytesIO(data)).namelist() if data.startswith(b"PK") else []
    # `torch.load` would run TorchScript without asking the unpickler.
    if any(name.endswith("constants.pkl") for name in parts):
        raise InputError("it is TorchScript, which holds code; save the state dict instead")
    unpickling = SimpleNamespace(
        __name__="pickle",
        Unpickler=TensorUnpickler,
        load=lambda file, **options: TensorUnpickler(file, **options).load(),
    )
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns that placeholders lack source.
        return torch.load(io.BytesIO(data), "cpu", unpickling, weights_only=False)


def _named_tensors(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield ".".join(path), value.detach()
    elif isinstance(value, Placeholder):
        state = vars(value).get("state")
        parts = [vars(value).get("items")]
        if isinstance(state, dict):  # This is how PyTorch pickles a module.
            parts += [state.get(name) for name in ("_parameters", "_buffers", "_modules")]
        for part in parts:
            yield from _named_tensors(part, path)
    elif isinstance(value, dict) and len(path) < MAX_NESTING:
        for key, inner in value.items():
            yield from _named_tensors(inner, (*path, str(key)))
