"""Where a call into the library runs, and how it is cancelled.

Python handles signals on the main thread, between its own instructions. So a call from that thread goes to a worker,
and the main thread waits where Ctrl-C can reach it. The user's callbacks travel the other way, to whoever waits: an
exception inside a ctypes callback would be lost.
"""

import atexit
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from ._abi import Error

T = TypeVar("T")

# How long an interrupted caller waits for its call to end. Some calls cannot be cancelled, and are left to finish.
GRACE_SECONDS = 2.0
IDLE_SECONDS = 30.0


class Cancelled(BaseException):
    """Unwinds a job that nobody waits for any more."""


class Job(Generic[T]):
    """`post` hands the waiter a callback with its job, or None at the end."""

    def __init__(self, work: "Callable[[Job[T]], T]", post: "Callable[[Question | None], object]") -> None:
        self.work, self.post = work, post
        self.cancelled = self.done = False
        self.failure: BaseException | None = None
        self.value: T
        self._stop: Callable[[], object] | None = None
        self._lock = threading.Lock()
        self.answers: SimpleQueue[object] = SimpleQueue()

    def run(self) -> T:
        outer, local.job = local.job, self
        try:
            return self.work(self)
        finally:
            local.job = outer

    def outcome(self) -> T:
        if self.failure is None:
            return self.value
        try:
            raise self.failure
        finally:
            self.failure = None

    def cancel(self) -> None:
        with self._lock:
            self.cancelled = True
            self.answers.put(None)
            if self._stop:
                self._stop()

    def on_cancel(self, stop: Callable[[], object] | None) -> None:
        with self._lock:
            self._stop = stop
            if stop and self.cancelled:
                stop()

    def ask(self, callback: Callable[[], object]) -> object:
        """Has the waiter run a callback. It gives None once the job is cancelled, so check for that."""
        if self.cancelled:
            return None
        self.post((self, callback))
        return self.answers.get()


Question = tuple[Job[Any], Callable[[], object]]


def bare_job() -> Job[None]:
    """One with no work and no waiter. It stands for a user of a Handle that runs on no worker."""
    return Job(lambda job: None, lambda question: None)


class _Local(threading.local):
    job: Job[Any] | None = None


local = _Local()
_main = threading.main_thread().ident
_idle: "list[SimpleQueue[Job[Any]]]" = []
_handles: "weakref.WeakSet[Handle]" = weakref.WeakSet()


def _serve(inbox: "SimpleQueue[Job[Any]]") -> None:
    while True:
        try:
            job = inbox.get(timeout=IDLE_SECONDS)
        except Empty:
            try:
                return _idle.remove(inbox)
            except ValueError:
                continue
        try:
            job.value = job.run()
        except BaseException as failure:
            job.failure = failure
        job.done = True
        post = job.post
        del job
        _idle.append(inbox)
        post(None)


def start(job: Job[Any]) -> None:
    """There is a worker for every job: one may wait for another."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], name="cordon", daemon=True).start()
    inbox.put(job)


def _within(outer: Job[Any], work: Callable[[Job[T]], T]) -> T:
    job = Job(work, outer.post)
    outer.on_cancel(job.cancel)
    try:
        return job.run()
    finally:
        outer.on_cancel(None)


def perform(work: Callable[[Job[T]], T], callbacks: bool = False) -> T:
    """Does the work and gives its value. An exception from a signal's handler or a callback cancels it."""
    if local.job:
        return _within(local.job, work)
    events: SimpleQueue[Question | None] = SimpleQueue()
    job = Job(work, events.put)
    if not callbacks and threading.get_ident() != _main:
        return job.run()
    try:
        start(job)
        while question := events.get():
            question[0].answers.put(question[1]())
    except BaseException:
        job.cancel()
        try:
            while not job.done:
                events.get(timeout=GRACE_SECONDS)
        except Empty:
            pass
        raise
    return job.outcome()


def in_parallel(calls: Sequence[Callable[[], T]], width: int) -> list[T]:
    """Their values, in order. The first failure cancels the rest, and is raised."""
    waiting = deque(enumerate(calls))
    values: dict[int, T] = {}
    failures: list[BaseException] = []
    ended: SimpleQueue[None] = SimpleQueue()
    workers: list[Job[None]] = []

    def cancel_all() -> None:
        waiting.clear()
        for worker in workers:
            worker.cancel()

    def take_next() -> tuple[int, Callable[[], T]] | None:
        try:
            return waiting.popleft()
        except IndexError:
            return None

    def drain(worker: Job[None]) -> None:
        try:
            while taken := take_next():
                values[taken[0]] = taken[1]()
        except BaseException as failure:
            failures.append(failure)
            cancel_all()

    def work(outer: Job[list[T]]) -> list[T]:
        def post(question: Question | None) -> None:
            if question:
                outer.post(question)
            else:
                ended.put(None)

        workers.extend(Job(drain, post) for _ in range(min(width, len(calls))))
        outer.on_cancel(cancel_all)
        for worker in workers:
            start(worker)
        for _ in workers:
            ended.get()
        if outer.cancelled:
            raise Cancelled
        if failures:
            raise failures[0]
        return [values[index] for index in range(len(calls))]

    return perform(work, callbacks=True)


class Handle:
    """An object of the library's, which is released once no call uses it, and never by a forked child."""

    def __init__(self, name: str, pointer: int, release: Callable[[int], object]) -> None:
        self.name, self.pointer, self.owner = name, pointer, os.getpid()
        self.closed = False
        self._users: list[Job[Any]] = []
        self._children: list[Handle] = []
        self._lock = threading.RLock()  # the collector may release a pool's sandbox while its own lock is held
        self._unused = threading.Condition(self._lock)
        self._closing = threading.Lock()
        self._release: Callable[[int], object] | None = release
        _handles.add(self)

    def adopt(self, child: "Handle") -> "Handle":
        """The child is closed first."""
        with self._lock:
            self._children = [*(each for each in self._children if not each.closed), child]
        return child

    def use(self, work: Callable[[int, Job[T]], T], callbacks: bool = False) -> T:
        return perform(lambda job: self.use_in(job, work), callbacks)

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """On this thread, for a function that is soon over and must run though its caller is cancelled."""
        return self.use_in(bare_job(), lambda pointer, job: function(pointer, *arguments))

    @property
    def users(self) -> int:
        return len(self._users)

    def _check(self) -> None:
        if self.closed:
            raise Error("invalid", f"this {self.name} is closed")
        if self.owner != _process:
            raise Error("invalid", f"this {self.name} belongs to the process that opened it; open one after the fork")

    def add_user(self, job: Job[Any]) -> None:
        """Closing now cancels the job, and waits for remove_user()."""
        with self._lock:
            self._check()
            if job.cancelled:
                raise Cancelled
            self._users.append(job)

    def remove_user(self, job: Job[Any]) -> None:
        with self._lock:
            self._users.remove(job)
            if self.closed:
                self._unused.notify_all()

    def use_in(self, job: Job[Any], work: Callable[[int, Job[Any]], T]) -> T:
        self.add_user(job)
        try:
            return work(self.pointer, job)
        finally:
            self.remove_user(job)

    def close(self) -> None:
        """Cancels the calls that are under way, and waits for them."""
        if self.owner != _process:
            return
        with self._closing:
            with self._lock:
                self.closed = True
                for job in self._users:
                    job.cancel()
                self._unused.wait_for(lambda: not self._users)
            try:
                for child in self._children:
                    child.close()
            finally:
                release, self._release = self._release, None
                if release:
                    release(self.pointer)

    def __del__(self) -> None:
        if self._release:
            self.close()


Self = TypeVar("Self", bound="Owner")


class Owner:
    _handle: Handle

    def close(self) -> None:
        """Cancels the calls that are under way, and ends all that still runs. A second call does nothing."""
        perform(lambda job: self._handle.close())

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError(f"a {self._handle.name} cannot be copied or pickled; open another")


def _forget_parent() -> None:
    global _main, _process
    _main, _process = threading.get_ident(), os.getpid()
    _idle.clear()
    for handle in _handles:
        handle._lock = threading.RLock()  # a thread of the parent may have held it


_process = os.getpid()
os.register_at_fork(after_in_child=_forget_parent)


@atexit.register
def _close_all() -> None:
    with ExitStack() as each:
        for handle in list(_handles):
            each.callback(handle.close)
