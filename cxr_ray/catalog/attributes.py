"""The columns that a source keeps through its `attributes`, in the table of images.

In memory their names start with a prefix, so that a heading such as `name` or `group` cannot be
mistaken for one of our own columns.
"""

import pandas as pd

PREFIX = "attribute:"


def attribute_columns(images: pd.DataFrame) -> dict[str, str]:
    """The name of each attribute's column, by the attribute's own name."""
    return {name.removeprefix(PREFIX): name for name in images.columns if name.startswith(PREFIX)}
