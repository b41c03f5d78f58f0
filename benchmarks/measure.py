"""A whole process's seconds and memory."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import psutil


class Measured(NamedTuple):
    seconds: float
    peak_mib: float
    """Of the process and all that it started, with shared pages counted once. Linux only."""
    printed: str


def measure(*arguments, cwd=None, **environment):
    """Run Python with these arguments."""
    peak, ended = 0, threading.Event()

    def watch():
        nonlocal peak
        while not ended.wait(0.5):
            with suppress(psutil.Error):
                tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in tree))

    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        environment = os.environ | {name: str(value) for name, value in environment.items()}
        process = psutil.Popen(command, stdout=out, stderr=errors, cwd=cwd, env=environment)
        threading.Thread(target=watch, daemon=True).start()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        seconds = time.perf_counter() - start
        ended.set()
        out.seek(0), errors.seek(0)
        if process.wait():
            sys.exit(subprocess.list2cmdline(command) + "\n" + out.read() + errors.read())
        return Measured(seconds, peak / 2**20, out.read())
