"""`cxr-ray init`: writing one of the ready jobs as a study file with comments."""

import re
import shlex
import textwrap
from pathlib import Path

import yaml

from cxr_ray.errors import InputError, os_error_text
from cxr_ray.study.settings import all_settings

OWN_TABLE_JOB = "own-table"
COMMENT_WIDTH = 98
PACKAGE = Path(__file__).parents[1]
# A wheel has the jobs inside the package, and a checkout has them beside it.
JOBS = PACKAGE / "jobs" if (PACKAGE / "jobs").is_dir() else PACKAGE.parent / "jobs"


def ready_jobs() -> dict[str, str]:
    """The text of each job, by its name."""
    return {file.stem: file.read_text("utf-8") for file in sorted(JOBS.glob("*.yaml"))}


def write_study(name: str) -> str:
    """Write the job of this name, or else a study of one's own table. Returns what to do next."""
    path = Path(name if name.endswith((".yaml", ".yml")) else f"{name}.yaml").expanduser()
    if not re.search(r"\w", path.name.rpartition(".")[0]):
        raise InputError("give the study a name, as in `cxr-ray init ward7`")
    jobs = ready_jobs()
    job = path.stem if path.stem in jobs else OWN_TABLE_JOB
    text = _with_comments(jobs[job].replace("../data/", "data/"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        cause = os_error_text(error)
        raise InputError(f"cannot write {path}: {cause}; give another name") from None
    next_step = f"Set each source's `path` there, then:\n    cxr-ray check {shlex.quote(str(path))}"
    if job != OWN_TABLE_JOB:
        return f"Wrote {path}, the ready job. {next_step}"
    others = ", ".join(other for other in jobs if other != OWN_TABLE_JOB)
    return f"Wrote {path}, a study of your own table. {next_step}\nThe ready jobs are: {others}."


def _with_comments(job: str) -> str:
    """Put the help of each setting that the job uses above that setting's section."""
    used_keys = yaml.safe_load(job)
    used_keys["sources"] = {key: None for source in used_keys["sources"].values() for key in source}
    settings = all_settings()

    def comment_and_heading(heading: re.Match[str]) -> str:
        section = heading[1]
        prefix = (section, "NAME") if section == "sources" else (section,)
        lines = []
        for key in used_keys[section]:
            words = f"{key}: {settings[*prefix, key].description}".split()
            lines += textwrap.wrap(" ".join(words), COMMENT_WIDTH)
        return "\n" + "".join(f"# {line}\n" for line in lines) + heading[0]

    return re.sub(r"^(?!description)(\w+):", comment_and_heading, job, flags=re.MULTILINE)
