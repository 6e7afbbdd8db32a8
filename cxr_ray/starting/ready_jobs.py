"""The ready jobs, as study files with comments."""

import re
import textwrap
from pathlib import Path

import yaml

from cxr_ray.study.settings import all_settings

OWN_TABLE_JOB = "own-table"
COMMENT_WIDTH = 98
PACKAGE = Path(__file__).parents[1]
# A wheel has the jobs inside the package, and a checkout has them beside it.
JOBS = PACKAGE / "jobs" if (PACKAGE / "jobs").is_dir() else PACKAGE.parent / "jobs"


def ready_jobs() -> dict[str, str]:
    """The text of each job, by its name."""
    return {file.stem: file.read_text("utf-8") for file in sorted(JOBS.glob("*.yaml"))}


def commented_job(name: str) -> str:
    """Put the help of each setting that the job uses above that setting's section."""
    job = ready_jobs()[name].replace("../data/", "data/")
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
