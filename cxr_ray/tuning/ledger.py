"""A search's trials as they start and end, on disk, so that it can go on after an interruption."""

from dataclasses import asdict, dataclass
from typing import Any

from cxr_ray.study.storage import Folder

PROBE, FINE_TUNE = "probe", "finetune"
RUNNING, FINISHED, STOPPED, FAILED = "running", "finished", "stopped", "failed"


@dataclass(kw_only=True)
class Attempt:
    """One trial at one of the two costs."""

    stage: str
    trial: int
    settings: dict[str, Any]
    state: str = RUNNING
    work: str | None = None  # a key of what is trained; attempts that share it share their result
    same_as: int | None = None
    kept: float | None = None  # training images, in an average fold
    auroc: float | None = None
    objective: float | None = None
    error: str | None = None
    clock: float = 0.0  # seconds of searching until it ended, over all the commands


class Ledger:
    def __init__(self, files: Folder) -> None:
        self.files = files
        records = (files.manifest(name) for name in files.names() if name.endswith(".json"))
        attempts = (Attempt(**record["attempt"]) for record in records if record)
        self._attempts = {(attempt.stage, attempt.trial): attempt for attempt in attempts}

    def reopen_failures(self) -> None:
        """Those in a worker, which may have been lost or short of memory."""
        for attempt in self._attempts.values():
            if attempt.state == FAILED and attempt.work:
                attempt.state = RUNNING

    def get(self, stage: str, trial: int) -> Attempt | None:
        return self._attempts.get((stage, trial))

    def of(self, stage: str) -> list[Attempt]:
        return [self._attempts[key] for key in sorted(self._attempts) if key[0] == stage]

    def record(self, attempt: Attempt) -> None:
        self._attempts[attempt.stage, attempt.trial] = attempt
        self.files.commit(f"{attempt.stage}-{attempt.trial:06}.json", attempt=asdict(attempt))


def ranked(attempts: list[Attempt]) -> list[Attempt]:
    """Those that can win, the best first. Of equals the earliest, and no repeat of another."""
    finished = [a for a in attempts if a.state == FINISHED and a.same_as is None]
    return sorted(finished, key=lambda attempt: (-(attempt.objective or 0), attempt.trial))
