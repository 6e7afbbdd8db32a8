"""A DataFrame as a source. It is saved in the store, where every node can read it."""

import os
from collections.abc import Mapping
from typing import Any

import pandas as pd

from cxr_ray.errors import InputError
from cxr_ray.own_code import import_own, is_own_code
from cxr_ray.storage.folder import Folder
from cxr_ray.storage.hashing import hash_bytes
from cxr_ray.storage.paths import as_path
from cxr_ray.study.settings import Study


def save_table(table: pd.DataFrame, store: str) -> str:
    """Returns the path of a CSV file that is named after its content."""
    data = table.to_csv(index=any(table.index.names)).encode()
    Folder(store).create_private()
    name = f"tables/{hash_bytes(data)}.csv"
    if Folder(store).size(name) != len(data):
        Folder(store).write(name, data)
    return Folder(store).path_of(name)


def with_saved_tables(source: Any, store: str) -> Any:
    """A source's settings, with the path of a file in place of each DataFrame."""
    if not isinstance(source, Mapping):
        return source
    saved = {
        x: save_table(value, store)
        for x, value in source.items()
        if isinstance(value, pd.DataFrame)
    }
    defaults = {"kind": "table", "images": os.getcwd()} if "path" in saved else {}
    return {**defaults, **source, **saved}


def with_tables_of_own_readers(study: Study) -> Study:
    """Each source whose `kind` is a user's function becomes the table that it returns."""
    sources = dict(study.sources)
    for name, source in study.sources.items():
        if not (source.kind and is_own_code(source.kind)):
            continue
        path = as_path(source.path)
        try:
            table = import_own(source.kind)(source.path)
        except Exception as error:
            cause = error if isinstance(error, InputError) else f"{source.kind} failed: {error!r}"
            raise InputError(f"sources.{name}.kind: {cause}") from error
        if not isinstance(table, pd.DataFrame):
            raise InputError(f"sources.{name}.kind: {source.kind} must return a DataFrame")
        images = source.images or str(path if path.is_dir() else path.parent)
        as_table = {"kind": "table", "path": save_table(table, study.store), "images": images}
        sources[name] = source.model_copy(update=as_table)
    return study.model_copy(update={"sources": sources})
