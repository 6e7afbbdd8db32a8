"""YAML with the line of every key, and with all scalars left as text for the settings to convert.

YAML's own conversion would read `no` as False and `010` as 8.
"""

from typing import Any

import yaml

from cxr_ray.errors import InputError

MAX_DEPTH = 6
KeyPath = tuple[str, ...]  # such as ("train", "epochs")


def parse_yaml(
    text: bytes | str, name: str, locations: dict[KeyPath, str], prefix: KeyPath = ()
) -> Any:
    """Parse the value of the key `prefix`, and add each inner key's location to `locations`."""
    values_left = len(text) + 10_000  # Only aliases could make more values than the text has bytes.

    def convert(node: yaml.Node, keys: KeyPath) -> Any:
        nonlocal values_left
        values_left -= 1
        if values_left < 0:
            raise InputError(f"{name}: its aliases repeat too many values; write them out")
        if len(keys) > MAX_DEPTH:
            raise InputError(f"{name}, line {node.start_mark.line + 1}: no setting is this deep")
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, (*keys, str(n))) for n, item in enumerate(node.value)]
        if not isinstance(node, yaml.MappingNode):
            return None if node.tag.endswith(":null") else node.value
        values = {}
        for key_node, value_node in node.value:
            location = name if prefix else f"{name}, line {key_node.start_mark.line + 1}"
            key = key_node.value
            if not isinstance(key, str):
                raise InputError(f"{location}: a key must be plain text")
            if key in values:
                raise InputError(f"{location}: `{key}` is given twice; keep one")
            locations[*keys, key] = location
            values[key] = convert(value_node, (*keys, key))
        return values

    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except RecursionError:
        raise InputError(f"{name}: its lists or sections are nested too deep") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{name}{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{name}: not UTF-8 text; save it as UTF-8") from None
    return convert(root, prefix) if root else None
