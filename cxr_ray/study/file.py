"""Reading a study file with its overrides, and writing it back as resolved."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from cxr_ray import __version__
from cxr_ray.errors import InputError, nearest, reason
from cxr_ray.study.formats import as_it_was_meant
from cxr_ray.study.keys import Keys, every_setting
from cxr_ray.study.places import Named, Place, absolute, place, refuse_credentials
from cxr_ray.study.settings import WEIGHT_FILE_SUFFIXES, Network, Range, Rule, Study

MAX_BYTES = 1_000_000
PYDANTIC_STEPS = ("[key]", "[names]", "[range]")  # in the place of an error, but not in the file
RECORDED_PACKAGES = (
    "ray",
    "torch",
    "torchvision",
    "faiss-gpu",
    "faiss-cpu",
    "opencv-python-headless",
    "numpy",
    "pyarrow",
)


def load_study(source: Named | Mapping[str, Any], overrides: Sequence[str] = ()) -> Study:
    """Read a study file, or a mapping of the same shape, and apply `key.path=value` overrides."""
    origins: dict[Keys, str] = {}
    if isinstance(source, Mapping):
        name, values = "the study", _plain(source, Path.cwd())
    else:
        name, file = os.fspath(source), place(absolute(source))
        values = _plain(_parse(_read(file), name, origins), file.parent)
    if not isinstance(values, dict):
        raise InputError(f"{name}: a study file holds settings, starting with `sources:`")
    values = as_it_was_meant(values, values.pop("provenance", None))
    for override in overrides:
        _apply(override, values, origins)
    try:
        return Study.model_validate(values)
    except ValidationError as error:
        raise InputError(_explain(error, name, origins)) from None


def with_settings(study: Study, settings: Mapping[str, Any], origin: str) -> Study:
    """The study with each `section.name` changed. An error starts with `origin`."""
    values = study.model_dump()
    if study.network == Network():  # so that a new architecture brings its own weights
        values["network"] = {}
    for dotted, value in settings.items():
        section, _, name = dotted.partition(".")
        values[section][name] = value
    try:
        return Study.model_validate(values)
    except ValidationError as error:
        raise InputError(_explain(error, origin, {})) from None


def dump_study(study: Study) -> str:
    values = {**study.model_dump(mode="json", exclude_none=True), "provenance": _provenance()}
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def _read(path: Place) -> bytes:
    try:
        with path.open("rb") as file:
            start = file.read(MAX_BYTES + 1)
            # A search's best.yaml lists patients, and may be of any length.
            if len(start) > MAX_BYTES and b"\n  searched:\n" not in start:
                raise InputError(
                    f"{path}: over 1 MB, so not a study file; name tables under `sources`"
                )
            return start + file.read()
    except OSError as error:
        raise InputError(f"{path}: cannot read the study file: {reason(error)}") from None


def _parse(text: bytes | str, name: str, origins: dict[Keys, str], at: Keys = ()) -> Any:
    """Scalars stay text, for the settings to type: YAML would read `no` as False and `010` as 8."""

    def convert(node: yaml.Node, keys: Keys) -> Any:
        if len(keys) > 6:
            raise InputError(f"{name}, line {node.start_mark.line + 1}: no setting is this deep")
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, (*keys, str(n))) for n, item in enumerate(node.value)]
        if not isinstance(node, yaml.MappingNode):
            return None if node.tag.endswith(":null") else node.value
        values = {}
        for key_node, value in node.value:
            key = str(key_node.value)
            origin = name if at else f"{name}, line {key_node.start_mark.line + 1}"
            if key in values:
                raise InputError(f"{origin}: `{key}` is given twice; keep one")
            origins[*keys, key] = origin
            values[key] = convert(value, (*keys, key))
        return values

    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{name}{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{name}: not UTF-8 text; save it as UTF-8") from None
    return convert(root, at) if root else None


def _plain(value: Any, base: Place, keys: Keys = ()) -> Any:
    """Drop empty settings, which then take their defaults, and make paths absolute."""
    if keys[:2] == ("tune", "space") and isinstance(value, list | tuple):
        # A choice is a value of the setting that it names.
        return [_plain(item, base, tuple(".".join(keys[2:]).split("."))) for item in value]
    if isinstance(value, Mapping):
        return {k: _plain(v, base, (*keys, k)) for k, v in value.items() if v is not None}
    if not value or not isinstance(value, str | os.PathLike):
        return value
    refuse_credentials(text := os.fspath(value))
    match keys:
        case ("store",) | ("sources", _, "path"):
            return absolute(text, base)
        case ("network" | "embedder", "weights") if text.endswith(WEIGHT_FILE_SUFFIXES):
            return absolute(text, base)
    return value


def _apply(override: str, values: dict[str, Any], origins: dict[Keys, str]) -> None:
    refuse_credentials(override)
    name = f"--set {override}"
    dotted, equals, text = (part.strip() for part in override.partition("="))
    if not equals or not dotted:
        raise InputError(f"{name}: write it as key.path=value, such as train.epochs=3")
    keys = tuple(dotted.split("."))
    section = values
    for depth, key in enumerate(keys[:-1], start=1):
        origins.setdefault(keys[:depth], name)
        section = section.setdefault(key, {})
        if not isinstance(section, dict):
            raise InputError(f"{name}: `{key}` is a value, and has no settings inside it")
    origins[keys] = name
    is_yaml = text in ("", "null") or text[0] in "[{'\""
    value = _parse(text, name, origins, keys) if is_yaml else text
    if value is None:
        section.pop(keys[-1], None)
    else:
        section[keys[-1]] = _plain(value, Path.cwd(), keys)


def _explain(error: ValidationError, name: str, origins: dict[Keys, str]) -> str:
    # A misspelt key also makes the right one missing; the misspelling is the cause.
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    keys = tuple(str(key) for key in problem["loc"] if key not in PYDANTIC_STEPS)
    prefixes = (keys[:depth] for depth in range(len(keys), 0, -1))
    origin = next((origins[prefix] for prefix in prefixes if prefix in origins), name)
    dotted = ".".join(keys)
    match problem["type"]:
        case "extra_forbidden":
            return f"{origin}: unknown key `{dotted}`; the nearest is `{_nearest_key(keys)}`"
        case "missing":
            return f"{origin}: `{dotted}` is required"
        case "value_error":
            cause = problem["msg"].removeprefix("Value error, ")
        case "model_type" | "dict_type":
            cause = f"give settings here, as {{key: value}}, not {problem['input']!r}"
        case "tuple_type":
            cause = f"give a list, as [a, b], not {problem['input']!r}"
        case _:
            cause = f"{problem['msg']}, not {problem['input']!r}"
    return f"{origin}: {dotted}: {cause}" if keys else f"{origin}: {cause}"


def _nearest_key(keys: Keys) -> str:
    """The same key in another section if there is one, or else the most similar in this one."""
    if keys[0] == "sources" and len(keys) > 3:
        section = Rule if len(keys) == 5 else Range
        return ".".join((*keys[:-1], nearest(keys[-1], section.model_fields)))
    known = list(every_setting(source=keys[1] if keys[0] == "sources" else "NAME"))
    moved = [other for other in known if other[-1] == keys[-1] or ".".join(other) == keys[-1]]
    siblings = [other[-1] for other in known if other[:-1] == keys[:-1]]
    return ".".join(moved[0] if moved else (*keys[:-1], nearest(keys[-1], siblings)))


def _provenance() -> dict[str, Any]:
    versions = {
        name: found.version
        for name in RECORDED_PACKAGES
        for found in metadata.distributions(name=name)
    }
    return {"commit": _commit(), "versions": {"cxr-ray": __version__} | versions}


def _commit() -> str | None:
    checkout = Path(__file__).parents[2]
    if not (checkout / ".git").exists():  # but pip records the commit of a git URL
        records = (d.read_text("direct_url.json") for d in metadata.distributions(name="cxr-ray"))
        installed: dict[str, str] = json.loads(next(records, "") or "{}").get("vcs_info", {})
        return installed.get("commit_id")
    command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=40"]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None
