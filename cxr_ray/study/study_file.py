"""Reading a study file with its `--set` overrides, and writing it back with its provenance."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from cxr_ray import __version__
from cxr_ray.errors import InputError, closest_match, os_error_text
from cxr_ray.storage.array_cache import cache_home
from cxr_ray.storage.paths import AnyPath, PathLike, absolute, as_path, refuse_credentials
from cxr_ray.study import settings
from cxr_ray.study.data_frames import with_saved_tables
from cxr_ray.study.network_settings import WEIGHT_FILE_SUFFIXES, NetworkSettings
from cxr_ray.study.old_formats import keep_recipe_of_older_release
from cxr_ray.study.settings import Study
from cxr_ray.study.source_settings import FilterRule, NumberRange
from cxr_ray.study.yaml_reader import MAX_DEPTH, KeyPath, parse_yaml

MAX_BYTES = 1_000_000
# These are in an error's key path, but not in the file.
PYDANTIC_ONLY_KEYS = ("[key]", "[names]", "[range]", "[number]", "[by class]")
RECORDED_PACKAGES = "ray torch torchvision faiss-gpu faiss-cpu opencv-python-headless numpy pyarrow"
StudySource = PathLike | Mapping[str, Any]


def load_study(source: StudySource, overrides: Sequence[str] = ()) -> Study:
    """Read a study file, or a mapping of the same shape, and apply `key.path=value` overrides."""
    locations: dict[KeyPath, str] = {}
    if isinstance(source, Mapping):
        name = "the study"
        values = _normalise(_with_saved_tables(source, overrides), Path.cwd())
    else:
        name = os.fspath(source)
        file = as_path(absolute(source))
        values = _normalise(parse_yaml(_read_bytes(file), name, locations), file.parent)
    if not isinstance(values, dict):
        raise InputError(f"{name}: a study file holds settings, starting with `sources:`")
    keep_recipe_of_older_release(values, values.pop("provenance", None))
    for override in overrides:
        _apply_override(override, values, locations)
    return _validate(values, name, locations)


def with_settings(study: Study, changes: Mapping[str, Any], location: str) -> Study:
    """The study with each `section.name` changed. An error's message starts with `location`."""
    values = study.model_dump()
    if study.network == NetworkSettings():
        values["network"] = {}  # A new architecture then brings its own weights.
    if "kind" not in study.split.model_fields_set:
        del values["split"]["kind"]  # A table's `split` column may then still decide it.
    for dotted_name, value in changes.items():
        section, _, name = dotted_name.partition(".")
        values[section][name] = value
    return _validate(values, location, {})


def dump_study(study: Study) -> str:
    versions = {"cxr-ray": __version__}
    for name in RECORDED_PACKAGES.split():
        for package in metadata.distributions(name=name):
            versions[name] = package.version
    values = study.model_dump(mode="json", exclude_none=True)
    values["provenance"] = {"commit": _git_commit(), "versions": versions}
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def _read_bytes(path: AnyPath) -> bytes:
    try:
        with path.open("rb") as file:
            start = file.read(MAX_BYTES + 1)
            # A search's best.yaml lists the patients that it saw, so it may be of any length.
            if len(start) > MAX_BYTES and b"\n  searched:\n" not in start:
                raise InputError(
                    f"{path}: over 1 MB, so not a study file; list tables in `sources`"
                )
            return start + file.read()
    except IsADirectoryError:
        raise InputError(
            f"{path} is a folder, and no study file. `cxr-ray init FOLDER` writes one for images."
        ) from None
    except OSError as error:
        raise InputError(f"{path}: cannot read the study file: {os_error_text(error)}") from None


def _normalise(value: Any, base: AnyPath, keys: KeyPath = ()) -> Any:
    """Drop empty settings, which then take their defaults, and make paths absolute."""
    if len(keys) > MAX_DEPTH:
        raise InputError(f"{'.'.join(map(str, keys))}: no setting is this deep")
    if keys[:2] == ("tune", "space") and isinstance(value, list | tuple):
        searched_setting = tuple(".".join(keys[2:]).split("."))
        return [_normalise(choice, base, searched_setting) for choice in value]
    if isinstance(value, Mapping):
        return {k: _normalise(v, base, (*keys, k)) for k, v in value.items() if v is not None}
    if not value or not isinstance(value, str | os.PathLike):
        return value
    text = os.fspath(value)
    refuse_credentials(text)
    match keys:
        case ("store",) | ("sources", _, "path" | "images" | "label_table"):
            return absolute(text, base)
        case ("network" | "embedder", "weights") if _is_path_of_weights(text, base):
            return absolute(text, base)
    return value


def _is_path_of_weights(text: str, base: AnyPath) -> bool:
    """`runs/nih` is a folder if there is one, and otherwise a name on Hugging Face."""
    if text.endswith(WEIGHT_FILE_SUFFIXES) or text.startswith(("/", ".", "~", "s3://")):
        return True
    return text != "random" and as_path(absolute(text, base)).exists()


def _with_saved_tables(study: Mapping[str, Any], overrides: Sequence[str]) -> Mapping[str, Any]:
    if not isinstance(sources := study.get("sources"), Mapping):
        return study
    stores = [text.partition("=")[2].strip() for text in overrides if text.startswith("store=")]
    store = absolute([study.get("store"), *stores][-1] or cache_home())
    return {**study, "sources": {name: with_saved_tables(x, store) for name, x in sources.items()}}


def _apply_override(override: str, values: dict[str, Any], locations: dict[KeyPath, str]) -> None:
    refuse_credentials(override)
    location = f"--set {override}"
    dotted_name, equals_sign, text = (part.strip() for part in override.partition("="))
    if not equals_sign or not dotted_name:
        raise InputError(f"{location}: write it as key.path=value, such as train.epochs=3")
    keys = tuple(dotted_name.split("."))
    section = values
    for depth, key in enumerate(keys[:-1], start=1):
        locations.setdefault(keys[:depth], location)
        section = section.setdefault(key, {})
        if not isinstance(section, dict):
            raise InputError(f"{location}: `{key}` is a value, and has no settings inside it")
    locations[keys] = location
    is_yaml = text in ("", "null") or text[0] in "[{'\""
    value = parse_yaml(text, location, locations, keys) if is_yaml else text
    if value is None:
        section.pop(keys[-1], None)
    else:
        section[keys[-1]] = _normalise(value, Path.cwd(), keys)


def _validate(values: dict[str, Any], name: str, locations: dict[KeyPath, str]) -> Study:
    try:
        return Study.model_validate(values)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, and the misspelling is the cause.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    keys = tuple(str(key) for key in problem["loc"] if key not in PYDANTIC_ONLY_KEYS)
    location = name
    for depth in range(len(keys) + 1):
        location = locations.get(keys[:depth], location)
    dotted_name = ".".join(keys)
    prefix = f"{dotted_name}: " if keys else ""
    match problem["type"]:
        case "extra_forbidden":
            cause = f"unknown key `{dotted_name}`; the nearest is `{_closest_setting(keys)}`"
        case "missing":
            cause = f"`{dotted_name}` is required"
        case "value_error":
            cause = prefix + problem["msg"].removeprefix("Value error, ")
        case "model_type" | "dict_type":
            cause = f"{prefix}give settings here, as {{key: value}}, not {problem['input']!r}"
        case "literal_error" if keys == ("task", "kind"):
            cause = f"{prefix}{problem['msg']}. For a single finding, set only task.classes"
        case "less_than" if keys[0] in ("evaluation", "split") and problem["ctx"]["lt"] == 1:
            cause = (
                f"{prefix}give a share less than 1, such as 0.9 for 90%, not {problem['input']!r}"
            )
        case _:
            cause = f"{prefix}{problem['msg']}, not {problem['input']!r}"
    raise InputError(f"{location}: {cause}")


def _closest_setting(keys: KeyPath) -> str:
    """The same key in another section if there is one, or else the most similar in this one."""
    *parents, key = keys
    key = {"lr": "learning_rate"}.get(key, key)
    if keys[0] == "sources" and len(keys) > 3:  # The key is inside a source's `filter`.
        section = FilterRule if len(keys) == 5 else NumberRange
        return ".".join([*parents, closest_match(key, section.model_fields)])
    known = settings.all_settings(source=keys[1] if keys[0] == "sources" else "NAME")
    for other in known:
        if key in (other[-1], ".".join(other)):
            return ".".join(other)
    siblings = [other[-1] for other in known if other[:-1] == keys[:-1]]
    return ".".join([*parents, closest_match(key, siblings)])


def _git_commit() -> str | None:
    checkout = Path(__file__).parents[2]
    if (checkout / ".git").exists():
        command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=40"]
        with suppress(OSError):
            return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    for package in metadata.distributions(name="cxr-ray"):  # pip records the commit of a git URL.
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    return None
