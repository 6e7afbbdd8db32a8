"""Write the reference of the Python API from its docstrings. A test holds the page against this.

python -m scripts.api_reference > docs/api.md
"""

import inspect
from functools import cached_property
from typing import Any

import cxr_ray
from cxr_ray.finished.result import Result
from cxr_ray.prediction.model import Model
from cxr_ray.tuning.search import Search

TOP = """\
# Python API

<!-- Written by `python -m scripts.api_reference`. Change the docstrings, and not this. -->

[Notebooks](notebooks.md) has examples. The functions that run a study share these arguments:

| Argument | Meaning |
|---|---|
| `study` | The path of a study file, or a dictionary of the same shape. |
| `out` | The run folder. |
| `overrides` | Changes to the study, as in `["train.epochs=3"]`. |
| `address` | A Ray cluster to join. |
| `update` | Allows earlier results in `out` to be replaced. |
| `quiet` | Prints nothing. |
"""
FUNCTIONS = "run open_run evaluate score curve tune compare load_model export load_preparation"
FUNCTIONS += " read_image varpedis"


def entry(name: str, member: Any) -> str:
    signature = ""
    if inspect.isfunction(member):
        parameters = [
            parameter.replace(annotation=inspect.Parameter.empty)
            for parameter in inspect.signature(member).parameters.values()
            if parameter.name != "self"
        ]
        signature = f"    {name}{inspect.Signature(parameters)}\n\n"
    return f"### {name}\n\n{signature}{inspect.getdoc(member)}\n"


def api_reference() -> str:
    parts = [TOP, "## Functions\n"]
    parts += [entry(f"cxr_ray.{name}", getattr(cxr_ray, name)) for name in FUNCTIONS.split()]
    for cls in (Result, Model, Search):
        parts.append(f"## {cls.__name__}\n\n{inspect.getdoc(cls)}\n")
        for name, member in vars(cls).items():
            is_documented = inspect.isfunction(member) or isinstance(
                member, property | cached_property
            )
            if is_documented and not name.startswith("_"):
                parts.append(entry(f"{cls.__name__}.{name}", member))
    parts.append("## Errors\n")
    parts += [entry(f"cxr_ray.{x.__name__}", x) for x in (cxr_ray.InputError, cxr_ray.RunError)]
    return "\n".join(parts)


if __name__ == "__main__":
    print(api_reference(), end="")
