"""A helper process that removes what a private Ray leaves behind when its command is killed."""

import shutil
import subprocess
import sys
from contextlib import suppress

import psutil


def start_cleanup_process(ray_home: str) -> subprocess.Popen[bytes]:
    """The helper acts when its standard input closes, which also happens if this process dies."""
    command = [sys.executable, "-P", __file__, ray_home]
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.name() == "raylet":
                command.append(str(child.pid))
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)


def _wait_and_clean_up(ray_home: str, *raylet_ids: str) -> None:
    agents = []  # psutil never mistakes a later process with the same id for one of these.
    with suppress(psutil.Error):
        agents = [child for pid in raylet_ids for child in psutil.Process(int(pid)).children()]
    sys.stdin.read()
    for agent in agents:
        with suppress(psutil.Error):
            agent.kill()
    shutil.rmtree(ray_home, ignore_errors=True)


if __name__ == "__main__":
    _wait_and_clean_up(*sys.argv[1:])
