"""Ending what a private Ray leaves when its command is killed: two agents and a folder."""

import shutil
import subprocess
import sys
from contextlib import suppress

import psutil


def start_sweeper(home: str) -> subprocess.Popen[bytes]:
    """It acts when its input closes, which the end of this process does too."""
    raylets = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            raylets += [str(child.pid)] * (child.name() == "raylet")
    line = [sys.executable, "-P", __file__, home, *raylets]
    return subprocess.Popen(line, stdin=subprocess.PIPE, start_new_session=True)


def sweep(home: str, *raylets: str) -> None:
    processes = []  # psutil never takes a later process with the same id for one of these
    with suppress(psutil.Error):
        processes = [child for pid in raylets for child in psutil.Process(int(pid)).children()]
    sys.stdin.read()
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    shutil.rmtree(home, ignore_errors=True)


if __name__ == "__main__":
    sweep(*sys.argv[1:])
