"""Writing the study file, and saying what to do next."""

import os
import re
import shlex
import textwrap
from difflib import get_close_matches
from pathlib import Path

import yaml

from cxr_ray.errors import InputError, os_error_text
from cxr_ray.starting.guesses import Guess, IncompleteGuess, guess_source
from cxr_ray.starting.ready_jobs import COMMENT_WIDTH, OWN_TABLE_JOB, commented_job, ready_jobs

YAML_SUFFIXES = (".yaml", ".yml")
INTRODUCTION = (
    "`cxr-ray init` guessed these settings from the data. Read each comment, and correct what is "
    "wrong. All other settings have their defaults; docs/settings.md lists them."
)


def write_study(name: str, second_name: str | None = None) -> str:
    """`name` is a ready job, a table or folder of images, or a name for a new study.

    With `second_name`, the two are a folder of images and its table, in either order.
    """
    data = Path(name).expanduser()
    if second_name:
        table, folder = sorted([data, Path(second_name).expanduser()], key=Path.is_dir)
        if not (table.is_file() and folder.is_dir()):
            raise InputError(f"of {name} and {second_name}, one must be a folder and one a table")
        return _write_guessed_study(table, folder)
    if name and name not in ready_jobs() and not name.endswith(YAML_SUFFIXES) and data.exists():
        return _write_guessed_study(data)
    if re.search(r"\.(csv|tsv|gz|xlsx?|parquet)$", name):
        raise InputError(f"{name} does not exist")
    folders = [x.name for x in data.parent.glob("*/")] if name not in ready_jobs() else []
    similar = get_close_matches(data.name, folders, n=1, cutoff=0.85)
    if similar and not name.endswith(YAML_SUFFIXES):
        raise InputError(
            f"{name} does not exist, but {data.parent / similar[0]} does. For a blank study, give "
            f"{name}.yaml."
        )

    path = Path(name if name.endswith(YAML_SUFFIXES) else f"{name}.yaml").expanduser()
    if not re.search(r"\w", path.name.rpartition(".")[0]):
        raise InputError("give your data or a name, as in `cxr-ray init export.xlsx`")
    job = path.stem if path.stem in ready_jobs() else OWN_TABLE_JOB
    _write_new_file(path, commented_job(job), "give another name")
    next_step = f"Set each source's `path` there, then:\n{_check_command(path)}"
    if job != OWN_TABLE_JOB:
        return f"Wrote {path}, the ready job. {next_step}"
    others = ", ".join(other for other in ready_jobs() if other != OWN_TABLE_JOB)
    return f"Wrote {path}, a study of your own table. {next_step}\nThe ready jobs are: {others}."


def _write_guessed_study(data: Path, images: Path | None = None) -> str:
    stem = data.resolve().name if data.is_dir() else data.name.partition(".")[0]
    name = re.sub(r"[^\w.-]+", "-", stem).strip(".-") or "study"
    lines = [*_comment(INTRODUCTION, ""), "sources:", f"  {_as_yaml(name)}:"]
    problem = None
    try:
        guesses = guess_source(data, images)
    except IncompleteGuess as incomplete:
        guesses, problem = incomplete.guesses, incomplete
    for guess in guesses:
        lines += _setting_lines(guess)
    path = Path(f"{name}.yaml")
    _write_new_file(path, "\n".join(lines) + "\n", "move that file away")
    if problem:
        raise InputError(f"{path} was written, but needs your help. {problem}")
    return f"Wrote {path}. Confirm the guesses in its comments, then:\n{_check_command(path)}"


def _setting_lines(guess: Guess) -> list[str]:
    indent = " " * 4 if guess.is_of_the_source else ""
    value = guess.value
    if isinstance(value, Path):  # The study file is written to the working folder.
        relative = os.path.relpath(value)
        value = str(value.absolute()) if relative.startswith("..") else relative
    start = indent if guess.is_active else f"{indent}# "
    return [*_comment(guess.reason, indent), f"{start}{guess.setting}: {_as_yaml(value)}"]


def _comment(text: str, indent: str) -> list[str]:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return [f"{indent}# {line}" for line in textwrap.wrap(printable, COMMENT_WIDTH - len(indent))]


def _as_yaml(value: object) -> str:
    """On one line. It is dumped inside a list, since a bare value would get a document's ending."""
    text = yaml.safe_dump(
        [value], default_flow_style=True, allow_unicode=True, sort_keys=False, width=2**20
    )
    return " ".join(text.strip()[1:-1].splitlines())


def _write_new_file(path: Path, text: str, remedy: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"cannot write {path}: {os_error_text(error)}; {remedy}") from None


def _check_command(path: Path) -> str:
    return f"    cxr-ray check {shlex.quote(str(path))}"
