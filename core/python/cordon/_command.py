"""One command: its request, and the pipes to one that runs in the background."""

import ctypes
import enum
import io
import math
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import IO, Any, NamedTuple, Protocol, TypedDict, Union

from . import _abi
from ._abi import Error, StrPath, encode, lib
from ._jobs import GRACE_SECONDS, Handle, Job, start
from ._result import Result, take_result


SHUT_RDWR = 2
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


def check_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are set, in a copy that the caller's later changes do not reach."""
    for name in options:
        if name not in RunOptions.__annotations__:
            raise TypeError(
                f"unexpected keyword argument {name!r}; a call takes {', '.join(RunOptions.__annotations__)}"
            )
    given = {name: value for name, value in options.items() if value is not None}
    return {**given, "env": dict(given["env"])} if "env" in given else given


class Control:
    """The pipe that carries signals, sizes and a cancel to a command. Once closed, it drops them."""

    def __init__(self, signals: bool) -> None:
        self.reader, self._writer = os.pipe() if signals else (-1, -1)
        self.outputs: list[Any] = []  # sockets that carry the command's output
        self._lock = threading.Lock()

    def send(self, kind: int, signal: int = 0, rows: int = 0, columns: int = 0) -> None:
        with self._lock:
            if self._writer < 0:
                return
            os.set_blocking(self._writer, False)
            # Code has two phases, and the first may end just as it is cancelled.
            repeats = 2 if kind == _abi.CORDON_CONTROL_CANCEL else 1
            os.write(self._writer, bytes(_abi.SandboxControl(kind, signal, rows, columns)) * repeats)

    def abandon(self) -> None:
        """Cancels, and does not wait for the output to be read."""
        with suppress(BlockingIOError):
            self.send(_abi.CORDON_CONTROL_CANCEL)
        with self._lock:
            for output in self.outputs:
                with suppress(OSError):
                    output.shutdown(SHUT_RDWR)

    def close(self) -> None:
        with self._lock:
            for output in self.outputs:
                output.close()
            if self._writer >= 0:
                os.close(self.reader)
                os.close(self._writer)
            self._writer = -1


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
    try:
        return int(file.fileno())
    except (AttributeError, io.UnsupportedOperation):
        raise TypeError(
            f"a {type(file).__name__} has no file descriptor; give its content as input, or a function for output"
        ) from None


def _connect(sink: _abi.SandboxSink, output: Any, job: Job[Any]) -> None:
    def write(context: int, pointer: int, size: int) -> int:
        data = _abi.copy(pointer, size)
        job.ask(lambda: output(data))
        return 0

    if callable(output):
        sink.write = _abi.Write(write)
    else:
        # What the program has printed so far belongs before the command's output.
        getattr(output, "flush", int)()
        sink.fd = _descriptor(output)


def _fill(request: _abi.SandboxRequest, command: Command, job: Job[Any]) -> None:
    """ctypes keeps whatever is assigned here alive for as long as `request` is."""
    argv, code, language, options, request.last = command
    stdin, stdout, stderr = map(options.get, STREAMS)
    if isinstance(argv, (str, bytes)):
        raise TypeError("give a command as a list of words; for a line of shell, use run_code(line, 'bash')")
    if stdin is Pipe.PIPE or stdout is Pipe.PIPE or stderr is Pipe.PIPE:
        raise TypeError("cordon.PIPE is for start(); run() captures output by itself")
    if argv:
        request.argv = _strings([encode(word) for word in argv])
    if code is not None:
        request.code, request.language = encode(code), _abi.encode_optional(language)
    if isinstance(stdin, (str, bytes, bytearray, memoryview)):
        request.input = data = _abi.encode_content(stdin)
        request.input_size = len(data)
    elif stdin is not None:
        request.input_fd = _descriptor(stdin)
    if stdout is not None:
        _connect(request.out, stdout, job)
    if stderr is not None:
        _connect(request.err, stderr, job)
    if env := options.get("env"):
        request.env = _strings([_variable(*pair) for pair in env.items()])
    if "workdir" in options:
        request.directory = encode(options["workdir"])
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


def _execute_and_copy(sandbox: int, request: int, out: bytes) -> int:
    """A directory that cannot be used is found before anything runs."""
    _abi.call(lib.copy_changes, sandbox, None, out)
    result = _abi.make(lib.execute, sandbox, request)
    try:
        _abi.call(lib.copy_changes, sandbox, result, out)
    except BaseException:
        lib.result_free(result)
        raise
    return result


def execute(sandbox: int, job: Job[Any], command: Command, control: Control) -> Result:
    pointer = lib.request_new()
    try:
        request = _abi.SandboxRequest.from_address(_abi.present(pointer))
        _fill(request, command, job)
        request.control_fd = control.reader
        job.on_cancel(control.abandon)
        if "out" in command.options:
            return take_result(_execute_and_copy(sandbox, pointer, encode(command.options["out"])))
        return take_result(_abi.make(lib.execute, sandbox, pointer))
    finally:
        job.on_cancel(None)
        lib.request_free(pointer)
        control.close()


class Process:
    """A command in the background, from Sandbox.start(). Leaving its `with` block cancels it, if it still runs.

    `stdin`, `stdout` and `stderr` are binary files where cordon.PIPE was given, and otherwise None.
    """

    __module__ = "cordon"

    def __init__(self, sandbox: Handle, command: Command, signals: bool) -> None:
        self.stdin: IO[bytes] | None = None
        self.stdout: IO[bytes] | None = None
        self.stderr: IO[bytes] | None = None
        self._signals, self._control, self._ended = signals, Control(signals), threading.Event()
        control, ended = self._control, self._ended
        with ExitStack() as opened:
            opened.callback(control.close)
            own = {name: self._own(name, command.options.get(name), opened) for name in STREAMS}
            command, held = command._replace(options={**command.options, **own}), opened.pop_all()

        def work(job: Job[Result]) -> Result:
            with closing(held):
                return sandbox.use_in(job, lambda pointer, job: execute(pointer, job, command, control))

        self._job = Job(work, lambda question: ended.set())
        start(self._job)

    def _own(self, name: str, given: Any, opened: ExitStack) -> Any:
        """The command's end of a stream, which lasts though the caller closes the file that it gave."""
        if callable(given):
            raise TypeError("start() takes cordon.PIPE or a file for output; run() takes a function")
        if hasattr(given, "fileno"):
            getattr(given, "flush", int)()
            return opened.enter_context(open(os.dup(_descriptor(given)), "rb", buffering=0))
        if given is not Pipe.PIPE:
            return given
        if name == "stdin":
            reader, writer = os.pipe()
            self.stdin = open(writer, "wb", buffering=0)
            return opened.enter_context(open(reader, "rb", buffering=0))
        import socket  # here, since it takes as long to load as a sandbox does to open

        # Shutting a socket down frees a writer whose reader has stopped.
        inner, outer = socket.socketpair()
        inner.setblocking(False)
        self._control.outputs.append(inner)
        setattr(self, name, open(outer.detach(), "rb"))
        return inner

    def wait(self, timeout: float | None = None) -> Result:
        """Raises TimeoutError if the command still runs after that many seconds. Read the pipes first."""
        if not self._ended.wait(timeout):
            raise TimeoutError(f"the command still runs after {timeout} s")
        if self._job.failure:
            raise self._job.failure
        return self._job.value

    def poll(self) -> Result | None:
        return self.wait() if self._ended.is_set() else None

    def _send(self, kind: int, *numbers: int) -> None:
        if not self._signals:
            raise Error("unsupported", "this backend lacks the ability 'signals'; pick another backend")
        self._control.send(kind, *(_abi.unsigned("a signal or size", number, 16) for number in numbers))

    def send_signal(self, signal: int) -> None:
        self._send(_abi.CORDON_CONTROL_SIGNAL, signal)

    def resize(self, rows: int, columns: int) -> None:
        self._send(_abi.CORDON_CONTROL_RESIZE, 0, rows, columns)

    def cancel(self) -> None:
        """Ends the command and all that it started."""
        self._send(_abi.CORDON_CONTROL_CANCEL)

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *failure: object) -> None:
        self._control.abandon()
        for pipe in self.stdin, self.stdout, self.stderr:
            if pipe:
                pipe.close()
        self._ended.wait(GRACE_SECONDS if failure[0] else None)
