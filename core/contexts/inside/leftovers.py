"""Waits for the threads and processes that a Python cell began. The kernel loads this once a cell is interrupted."""

import os
import sys
import time
import traceback
from typing import Any, Set

own_pid = os.getpid()


def is_new_child(pid: str, since: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            state, parent, group, *rest = file.read().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return False
    is_ours = int(parent) == own_pid or int(group) == os.getpgrp()
    return is_ours and int(pid) != own_pid and state != b"Z" and int(rest[16]) >= since


def has_new_children(since: int) -> bool:
    try:
        names = os.listdir("/proc")
    except OSError:
        return False
    return any(is_new_child(name, since) for name in names if name.isdigit())


def is_idle(frame: Any) -> bool:
    """Libraries keep these threads for later, and they do none of a cell's work."""
    if frame.f_globals.get("__name__") == "concurrent.futures.thread" and frame.f_code.co_name == "_worker":
        return bool(frame.f_locals["work_queue"].empty())
    return any(each.f_globals.get("__name__") == "tqdm._monitor" for each, _ in traceback.walk_stack(frame))


def has_new_threads(earlier: Set[int]) -> bool:
    return any(thread not in earlier and not is_idle(frame) for thread, frame in sys._current_frames().items())


def await_leftovers(threads: Set[int], since: int) -> None:
    """If what an interrupted cell began does not end in time, the core kills the interpreter, and all that with it."""
    # A worker that has just taken a task looks idle until it gets to run.
    time.sleep(0.02)
    while has_new_threads(threads) or has_new_children(since):
        time.sleep(0.02)
