"""One command: its request, the library's handle on it, and the streams of one that runs in the background."""

import ctypes
import enum
import io
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import IO, Any, NamedTuple, Protocol, TypedDict, Union

from . import _abi
from ._abi import Error, StrPath, encode, lib
from ._jobs import GRACE_SECONDS, Handle, Job, bare_job, perform
from ._result import Result, read_result


SHUT_RDWR = 2
CANCEL = bytes(_abi.SandboxControl(kind=_abi.CORDON_CONTROL_CANCEL))
STREAMS = "stdin", "stdout", "stderr"


class Pipe(enum.Enum):
    PIPE = "pipe"


class File(Protocol):
    def fileno(self) -> int:
        ...


class Duration(Protocol):
    def total_seconds(self) -> float:
        ...


Seconds = Union[float, Duration]
Input = Union[str, bytes, bytearray, memoryview, File]
Output = Union[Callable[[bytes], object], File]


class _Options(TypedDict, total=False):
    env: Mapping[str, StrPath] | None
    workdir: StrPath | None
    user: str | None
    file_name: StrPath | None
    context: str | None
    tty: tuple[int, int] | None
    timeout: Seconds | None
    cpu_time: Seconds | None
    max_output: int | None
    track_changes: bool
    out: StrPath | None


class RunOptions(_Options, total=False):
    stdin: Input | None
    stdout: Output | None
    stderr: Output | None


class StartOptions(_Options, total=False):
    stdin: Input | Pipe | None
    stdout: File | Pipe | None
    stderr: File | Pipe | None


class Command(NamedTuple):
    argv: Sequence[StrPath]
    code: str | bytes | None
    language: str | None
    options: Mapping[str, Any]  # from check_options()
    last: bool = False  # the sandbox is closed next
    program: int | None = None  # in place of code


def check_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are set, in a copy that the caller's later changes do not reach."""
    for name in options:
        if name not in RunOptions.__annotations__:
            raise TypeError(
                f"unexpected keyword argument {name!r}; a call takes {', '.join(RunOptions.__annotations__)}"
            )
    given = {name: value for name, value in options.items() if value is not None}
    if "env" in given:
        given["env"] = dict(given["env"])
    return given


def _strings(texts: list[bytes]) -> object:
    return (ctypes.c_char_p * (len(texts) + 1))(*texts)


def _variable(name: str, value: StrPath) -> bytes:
    if "=" in name:
        raise Error("invalid", f"the name of the variable {name!r} may not hold =")
    return encode(name) + b"=" + encode(value)


def _milliseconds(name: str, given: Any) -> int:
    seconds = given.total_seconds() if hasattr(given, "total_seconds") else given
    if not isinstance(seconds, (int, float)):
        raise TypeError(f"{name} is a number of seconds or a timedelta, not {given!r}")
    if not seconds >= 0:
        raise Error("invalid", f"{name} must be 0, for none, or more; not {given!r}")
    return math.ceil(min(seconds * 1000, 1 << 52))


def _descriptor(file: Any) -> int:
    if isinstance(file, int):
        raise TypeError(
            "a stream cannot be a number, such as subprocess.DEVNULL; leave it out for empty input and captured "
            "output, or give an open file, or a function for output"
        )
    try:
        return int(file.fileno())
    except (AttributeError, io.UnsupportedOperation):
        raise TypeError(
            f"a {type(file).__name__} has no file descriptor; give its content as input, or a function for output"
        ) from None


def _flush(file: Any) -> None:
    """What the program has written so far belongs before the command's output."""
    if hasattr(file, "flush"):
        file.flush()


def _drop_read_ahead(file: Any) -> None:
    """Python reads ahead of the program, and the command must start where the program stopped."""
    if isinstance(file, (io.BufferedReader, io.BufferedRandom, io.TextIOWrapper)):
        with suppress(OSError, ValueError):  # a pipe cannot take anything back
            position = file.tell()
            file.seek(0, os.SEEK_END)
            file.seek(position)


def _connect(sink: _abi.SandboxSink, output: Any, job: Job[Any]) -> None:
    def write(context: int, pointer: int, size: int) -> int:
        data = _abi.copy(pointer, size)
        job.ask(lambda: output(data))
        return 0

    if callable(output):
        sink.write = _abi.Write(write)
    else:
        _flush(output)
        sink.fd = _descriptor(output)


def _fill(request: _abi.SandboxRequest, command: Command, job: Job[Any]) -> None:
    """ctypes keeps whatever is assigned here alive for as long as `request` is."""
    argv, code, language, options, request.last, program = command
    stdin, stdout, stderr = map(options.get, STREAMS)
    if isinstance(argv, (str, bytes)):
        raise TypeError("give a command as a list of words; for a line of shell, use run_code(line, 'bash')")
    if stdin is Pipe.PIPE or stdout is Pipe.PIPE or stderr is Pipe.PIPE:
        raise TypeError("cordon.PIPE is for start(); run() captures output by itself")
    if argv:
        request.argv = _strings([encode(word) for word in argv])
    if code is not None:
        request.code, request.language = encode(code), _abi.encode_optional(language)
    if program:
        lib.program_use(program, ctypes.addressof(request))
    if isinstance(stdin, (str, bytes, bytearray, memoryview)):
        request.input = data = _abi.encode_content(stdin)
        request.input_size = len(data)
    elif stdin is not None:
        request.input_fd = _descriptor(stdin)
        _drop_read_ahead(stdin)
    if stdout is not None:
        _connect(request.out, stdout, job)
    if stderr is not None:
        _connect(request.err, stderr, job)
    if env := options.get("env"):
        request.env = _strings([_variable(*pair) for pair in env.items()])
    if "workdir" in options:
        request.directory = encode(options["workdir"])
    if "file_name" in options:
        request.file_name = encode(options["file_name"])
    if "context" in options:
        request.context = encode(options["context"])
    if "user" in options:
        request.user = encode(options["user"])
    if "tty" in options:
        request.rows, request.columns = (_abi.unsigned("a terminal's size", number) for number in options["tty"])
        request.separate_err = stderr is not None
    if "timeout" in options:
        request.timeout_ms = _milliseconds("timeout", options["timeout"])
    if "cpu_time" in options:
        request.cpu_time_ms = _milliseconds("cpu_time", options["cpu_time"])
    if "max_output" in options:
        request.output_limit = _abi.unsigned("max_output", options["max_output"], 63)
    if options.get("track_changes") or "out" in options:
        request.track_changes = 1


class _Execution:
    """A request, and the library's handle on it. Before start() and after close(), signals and a cancel do nothing."""

    def __init__(self, sandbox: int) -> None:
        self._sandbox = sandbox
        self._out: bytes | None = None
        self._handle: int | None = None
        self._lock = threading.RLock()  # keeps the handle from being freed during a call
        self.request = _abi.SandboxRequest.from_address(_abi.present(lib.request_new()))

    def _prepare(self, command: Command, job: Job[Any]) -> None:
        _fill(self.request, command, job)
        if "out" in command.options:
            self._out = encode(command.options["out"])
            # With no result, this only checks the directory, before anything runs.
            _abi.call(lib.copy_changes, self._sandbox, None, self._out)

    def _conclude(self, result: int) -> Result:
        if self._out is not None:
            _abi.call(lib.copy_changes, self._sandbox, result, self._out)
        return read_result(result)

    def run_here(self, command: Command, job: Job[Any]) -> Result:
        """On this thread, with no handle."""
        self._prepare(command, job)
        result = _abi.make(lib.execute, self._sandbox, ctypes.addressof(self.request))
        try:
            return self._conclude(result)
        finally:
            lib.result_free(result)

    def start(self, command: Command, job: Job[Any], flags: int = 0) -> None:
        self._prepare(command, job)
        with self._lock:
            self._handle = _abi.make(lib.command_start, self._sandbox, ctypes.addressof(self.request), flags)
        if job.cancelled:
            self.cancel()

    def send(self, function: Any, *arguments: int) -> None:
        with self._lock:
            if self._handle:
                _abi.call(function, self._handle, *arguments)

    def cancel(self) -> None:
        with self._lock:
            if self._handle:
                lib.command_cancel(self._handle)

    def wait(self) -> Result:
        with self._lock:  # the command may end before start() has stored the handle
            handle = self._handle
        return self._conclude(_abi.make(lib.command_wait, handle, _abi.CORDON_FOREVER))

    def close(self) -> None:
        with self._lock:
            handle, self._handle = self._handle, None
        lib.command_free(handle)
        lib.request_free(ctypes.addressof(self.request))


@contextmanager
def _cancelling(request: _abi.SandboxRequest, job: Job[Any]) -> Iterator[None]:
    """For a request that has no handle."""
    request.control_fd, writer = pipe = os.pipe()
    try:
        job.on_cancel(lambda: os.write(writer, CANCEL))
        yield
    finally:
        job.on_cancel(None)
        for end in pipe:
            os.close(end)


def execute(sandbox: int, job: Job[Any], command: Command, signals: bool, alone: bool) -> Result:
    """Code takes the handle, which cancels all of its steps, and holds no descriptor while it waits for its turn. A
    plain command that is alone is spared the handle's thread, which would add a sixth to the time of a short one."""
    execution = _Execution(sandbox)
    try:
        if command.code is not None or command.program or not alone:
            job.on_cancel(execution.cancel)
            execution.start(command, job, _abi.CORDON_WAIT_TURN)
            return execution.wait()
        with _cancelling(execution.request, job) if signals else nullcontext():
            return execution.run_here(command, job)
    finally:
        job.on_cancel(None)
        execution.close()


def compile_in(pool: int, job: Job[Any], command: Command) -> tuple[int | None, Result]:
    """The program, if there is one, and the compiler's result."""
    request = _abi.SandboxRequest.from_address(_abi.present(lib.request_new()))
    program, result = ctypes.c_void_p(), None
    try:
        _fill(request, command, job)
        with _cancelling(request, job):
            result = _abi.make(lib.pool_compile, pool, ctypes.addressof(request), ctypes.byref(program))
        return program.value, read_result(result)
    finally:
        lib.result_free(result)
        lib.request_free(ctypes.addressof(request))


class _Background:
    """The part of a Process that lasts until its command ends, even if the caller drops the Process and its pipes.

    No Python thread waits for the command. The library's thread calls finish().
    """

    def __init__(self, sandbox: Handle, sockets: list[Any], streams: ExitStack) -> None:
        self._sandbox = sandbox
        self._sockets = sockets  # those of the streams that carry output
        self._streams = streams
        self._uses_sandbox = False
        self.job = bare_job()
        self.execution = _Execution(sandbox.pointer)
        self.ended = threading.Event()
        self.outcome: Result | BaseException

    def start(self, command: Command) -> None:
        try:
            self._sandbox.add_user(self.job)
            self._uses_sandbox = True
            self.job.on_cancel(self._abandon)
            _running[id(self)] = self
            self.execution.request.notify = _notify
            self.execution.request.notify_context = id(self)
            self.execution.start(command, self.job)
        except BaseException as failure:
            self._end(failure)

    def _abandon(self) -> None:
        """Cancels, and does not wait for the output to be read."""
        self.execution.cancel()
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(SHUT_RDWR)

    def finish(self) -> None:
        try:
            result = self.execution.wait()
        except BaseException as failure:
            self._end(failure)
        else:
            self._end(result)

    def _end(self, outcome: Result | BaseException) -> None:
        _running.pop(id(self), None)
        self.job.on_cancel(None)
        self.execution.close()
        self._streams.close()
        self.outcome = outcome
        self.ended.set()
        # Last, so that every Process has its outcome once its sandbox has closed.
        if self._uses_sandbox:
            self._sandbox.remove_user(self.job)


_running: dict[int, _Background] = {}


def _on_event(context: int, event: int) -> None:
    if event == _abi.CORDON_EVENT_ENDED:
        _running[context].finish()


_notify = _abi.Notify(_on_event)


_ends: "weakref.WeakSet[Any]" = weakref.WeakSet()  # of the streams of background commands


def _private(end: Any) -> Any:
    _ends.add(end)
    return end


def _let_go_of_parents_streams() -> None:
    """A copy in a forked child would keep whoever is at the other end waiting. The numbers stay taken, since the
    objects that own them are still here."""
    for end in list(_ends):
        with suppress(OSError, ValueError), open(os.devnull, "r+b", buffering=0) as null:
            os.dup2(null.fileno(), end.fileno(), inheritable=False)
    _ends.clear()


os.register_at_fork(after_in_child=_let_go_of_parents_streams)


class Process:
    """A command in the background, from Sandbox.start(). Leaving its `with` block cancels it, if it still runs.

    `stdin`, `stdout` and `stderr` are binary files where cordon.PIPE was given, and otherwise None.
    """

    __module__ = "cordon"

    def __init__(self, sandbox: Handle, command: Command, signals: bool) -> None:
        self.stdin: IO[bytes] | None = None
        self.stdout: IO[bytes] | None = None
        self.stderr: IO[bytes] | None = None
        self._signals = signals
        self._sockets: list[Any] = []
        with ExitStack() as opened:
            own = {name: self._own(name, command.options.get(name), opened) for name in STREAMS}
            self._background = _Background(sandbox, self._sockets, opened.pop_all())
        command = command._replace(options={**command.options, **own})
        perform(lambda job: self._background.start(command))

    def _own(self, name: str, given: Any, opened: ExitStack) -> Any:
        """The command's end of a stream, which lasts though the caller closes the file that it gave."""
        if callable(given):
            raise TypeError("start() takes cordon.PIPE or a file for output; run() takes a function")
        if hasattr(given, "fileno"):
            _flush(given)
            if name == "stdin":
                _drop_read_ahead(given)
            return opened.enter_context(_private(open(os.dup(_descriptor(given)), "rb", buffering=0)))
        if given is not Pipe.PIPE:
            return given
        if name == "stdin":
            # Not cordon_command_write(): callers may select() on `stdin`, or give it to another command.
            reader, writer = os.pipe()
            self.stdin = _private(open(writer, "wb", buffering=0))
            return opened.enter_context(_private(open(reader, "rb", buffering=0)))
        import socket  # here, since it takes as long to load as a sandbox does to open

        # Shutting a socket down frees a writer whose reader has stopped.
        inner, outer = socket.socketpair()
        inner.setblocking(False)
        self._sockets.append(inner)
        setattr(self, name, _private(open(outer.detach(), "rb")))
        return opened.enter_context(_private(inner))

    def wait(self, timeout: float | None = None) -> Result:
        """Raises TimeoutError if the command still runs after that many seconds. Read the pipes first."""
        if not self._background.ended.wait(timeout):
            raise TimeoutError(f"the command still runs after {timeout} s")
        outcome = self._background.outcome
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def poll(self) -> Result | None:
        if not self._background.ended.is_set():
            return None
        return self.wait()

    def send_signal(self, signal: int) -> None:
        self._background.execution.send(lib.command_signal, _abi.unsigned("a signal", signal, 31))

    def resize(self, rows: int, columns: int) -> None:
        size = _abi.unsigned("rows", rows), _abi.unsigned("columns", columns)
        self._background.execution.send(lib.command_resize, *size)

    def cancel(self) -> None:
        """Ends the command and all that it started."""
        # The library's cancel reports nothing, and would leave the command running.
        if not self._signals:
            raise Error("unsupported", "this backend lacks the ability 'signals'; pick another backend")
        self._background.execution.cancel()

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *failure: object) -> None:
        self._background.job.cancel()
        for pipe in self.stdin, self.stdout, self.stderr:
            if pipe:
                pipe.close()
        self._background.ended.wait(GRACE_SECONDS if failure[0] else None)
