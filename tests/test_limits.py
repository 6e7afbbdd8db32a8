"""Input past a limit is refused with exit status 2, before it uses up the memory or the stack."""

import resource

import pytest
from conftest import command, save_study, touch, write_rows

from cxr_ray import InputError
from cxr_ray.study.study_file import load_study

MEMORY_LIMIT = 2 * 2**30


def limit_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))


@pytest.mark.parametrize("layout", ["label column", "column per label", "folders"])
def test_ten_thousand_labels_are_refused(layout, tmp_path):
    names = [f"finding {number}" for number in range(10_000)]
    source = {"kind": "table", "path": str(tmp_path / "labels.csv")}
    if layout == "label column":
        write_rows(source["path"], [{"path": f"{name}.png", "labels": name} for name in names])
    elif layout == "column per label":
        write_rows(source["path"], [{"path": f"{n}.png"} | dict.fromkeys(names, n) for n in (0, 1)])
    else:
        touch(tmp_path / "images", *(f"{name}/a.png" for name in names))
        source = {"kind": "folders", "path": str(tmp_path / "images")}
    study = save_study(tmp_path / "study.yaml", {"sources": {"ward": source}})
    result = command("check", study, preexec_fn=limit_memory)
    assert result.returncode == 2 and "10,000 different labels" in result.stderr


ALIAS_BOMB = "a: &a [x]\n" + "".join(
    f"{name}: &{name} [{', '.join([f'*{before}'] * 500)}]\n"
    for before, name in ("ab", "bc", "cd", "de")
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sources: " + "[" * 100_000, "nested too deep"),
        ("sources: " + "{a: " * 5_000 + "}" * 5_000, "nested too deep"),
        ("".join(" " * depth + "a:\n" for depth in range(1_000)), "nested too deep"),
        ("sources: &a [*a]", "this deep"),
        (ALIAS_BOMB, "aliases"),
    ],
    ids=["lists", "mappings", "indented", "a loop", "aliases"],
)
def test_yaml_that_is_too_deep_or_too_large_is_refused(text, message, tmp_path):
    (tmp_path / "study.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_study(tmp_path / "study.yaml")


def test_so_are_a_deep_override_and_a_deep_mapping():
    study = {"sources": {"nih": {"path": "nih"}}}
    with pytest.raises(InputError, match="nested too deep"):
        load_study(study, ["train=" + "[" * 5_000])
    study["train"] = study
    with pytest.raises(InputError, match="this deep"):
        load_study(study)
