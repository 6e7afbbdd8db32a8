"""The kinds of value that settings have, and the base class of a group of settings."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Discriminator, Field, Tag

MIN_IMAGE_SIZE = 32
MAX_IMAGE_SIZE = 1024


def as_list(value: object) -> Any:
    """One value stands for a list of one."""
    if value is None:
        return ()
    return value if isinstance(value, list | tuple) else [value]


# A list of names. One name alone is accepted too.
Names = Annotated[
    tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...], BeforeValidator(as_list)
]
Size = Annotated[int, Field(ge=MIN_IMAGE_SIZE, le=MAX_IMAGE_SIZE)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Share = Annotated[float, Field(gt=0, lt=1)]
Precision = Literal["auto", "float32", "bfloat16"]


def _one_or_by_class(value: object) -> str:
    return "[by class]" if isinstance(value, dict) else "[number]"


ShareByClass = Annotated[
    Annotated[Share, Tag("[number]")] | Annotated[dict[str, Share], Tag("[by class]")],
    Discriminator(_one_or_by_class),
]
NumberByClass = Annotated[
    Annotated[float, Tag("[number]")] | Annotated[dict[str, float], Tag("[by class]")],
    Discriminator(_one_or_by_class),
]


class Section(BaseModel):
    """A group of settings. The docstring below a setting is its help."""

    model_config = {"extra": "forbid", "frozen": True, "allow_inf_nan": False}
    model_config["use_attribute_docstrings"] = True
