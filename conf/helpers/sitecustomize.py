"""Loaded before Python code, so that what it printed has arrived when it is killed.

Each write to standard output is flushed at once. That is slow for a flood of writes, so a flood is buffered for a
moment, and then a thread flushes it.
"""

import _thread
import atexit
import io
import os
import sys
import time

RLock = _thread.RLock  # type: ignore[attr-defined]  # `threading` is slow to import

FIRST_WRITES = 10000
LATER_WRITES = 200
FLOOD_SECONDS_PER_WRITE = 0.0001
BUFFERED_SECONDS = 0.05


class Flusher:
    def __init__(self, stream: io.BufferedWriter) -> None:
        self.stream = stream
        self.buffered_write = stream.write
        # Keeps the thread away from the stream during a fork, and from the start of the exit.
        self.lock = RLock()
        self.flush_each(FIRST_WRITES)
        atexit.register(self.stop)
        os.register_at_fork(before=self.before_fork, after_in_parent=self.after_fork, after_in_child=self.in_child)

    def flush_each(self, writes: int) -> None:
        self.writes_left = writes
        self.flood_before = time.monotonic() + writes * FLOOD_SECONDS_PER_WRITE
        self.buffering = False
        self.stream.write = self.write  # type: ignore

    def write(self, data: bytes) -> int:
        size: int = self.buffered_write(data)
        if not self.buffering:
            self.stream.flush()
            self.writes_left -= 1
            if self.writes_left == 0:
                self.buffer_if_flooded()
        return size

    def buffer_if_flooded(self) -> None:
        if time.monotonic() > self.flood_before:
            self.flush_each(LATER_WRITES)
            return
        self.buffering = True
        self.stream.write = self.buffered_write  # type: ignore
        try:
            _thread.start_new_thread(self.flush_later, ())
        except RuntimeError:  # no thread can be had
            self.flush_each(FIRST_WRITES)

    def flush_later(self) -> None:
        time.sleep(BUFFERED_SECONDS)
        with self.lock:
            self.flush_each(LATER_WRITES)
            try:
                self.stream.flush()
            except (OSError, ValueError):  # the program meets the same error at its next write
                pass

    def stop(self) -> None:
        self.lock.acquire()

    def before_fork(self) -> None:
        self.lock.acquire()

    def after_fork(self) -> None:
        self.lock.release()

    def in_child(self) -> None:
        self.lock = RLock()
        self.flush_each(LATER_WRITES)


def leave_the_search_path() -> None:
    """This directory was put first on PYTHONPATH, where it hides any other sitecustomize."""
    own = os.path.dirname(__file__)
    first, _, rest = os.environ.get("PYTHONPATH", "").partition(":")
    # A subinterpreter comes here again, when the variable has been put back already.
    if first and os.path.abspath(first) == own:
        del os.environ["PYTHONPATH"]
        if rest:
            os.environ["PYTHONPATH"] = rest
    sys.path.remove(own)
    module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        pass
    finally:
        sys.modules.setdefault(__name__, module)


def wait_if_warm() -> None:
    """See warm.py, which is there only if Python was started before its code was known."""
    path = os.path.join(os.path.dirname(__file__), "warm.py")
    if os.path.exists(path):
        with open(path, "rb") as file:
            program = compile(file.read(), path, "exec")
        exec(program, {"__file__": path})


wait_if_warm()
# Under PYTHONUNBUFFERED there is no buffer, and before Python 3.7 no way to reconfigure.
if hasattr(sys.stdout, "reconfigure") and hasattr(sys.stdout.buffer, "raw") and not sys.stdout.isatty():
    sys.stdout.reconfigure(write_through=True)
    Flusher(sys.stdout.buffer)  # type: ignore
leave_the_search_path()
