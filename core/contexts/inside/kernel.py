"""Runs in a sandbox, and keeps a Python context's state. protocol.h gives the protocol."""

import sys

# A user's json.py must not stand in for the kernel's own imports. Cells get the working directory back.
own_directory = [sys.path.pop(0)] if sys.path[0] == "" else []
# After a warm start it is a script, in a directory that the next warm call needs.
if "__file__" in globals():
    import os

    for name in os.listdir(os.path.dirname(__file__)):
        os.unlink(os.path.join(os.path.dirname(__file__), name))
    os.rmdir(os.path.dirname(__file__))
    if sys.path[0] == os.path.dirname(__file__):
        own_directory = [""]
    sys.path[:] = [each for each in sys.path if each not in (os.path.dirname(__file__), os.environ["CORDON_WORKSPACE"])]
    sys.argv[:] = ["-c"]

import __future__

import _thread
import ast
import base64
import functools
import io
import json
import linecache
import os
import re
import resource
import signal
import time
import traceback
import types
from typing import Any, Dict, Optional

# The build puts the texts of libraries.py, jupyter.py and leftovers.py before this file's.
PARTS: Dict[str, str]
ADAPTERS = {"matplotlib.pyplot": "pyplot", "PIL.Image": "pillow", "IPython.core.display_functions": "ipython"}
FORMATS = ("html", "markdown", "svg", "png", "jpeg", "pdf", "latex", "json", "javascript")
TOP_LEVEL_AWAIT, COROUTINE, PIECE = 0x2000, 0x80, 3900
# The core takes no more values in one JSON format.
MOST_VALUES = 100000
TOO_LARGE = object()
OWN_FILE = globals().get("__file__", "<string>")
STATUS_INTERRUPTED = 128 + signal.SIGINT
MAGIC = r"^([ \t]*)(!(?!=)|%pip\b|%cd\b|%matplotlib\b)(.*)$"

try:
    import ctypes

    libc: Any = ctypes.CDLL(None)
    c_stdout = ctypes.c_void_p.in_dll(libc, "__stdoutp" if sys.platform == "darwin" else "stdout")
except (ImportError, OSError, ValueError):
    libc = None

requests = os.fdopen(os.dup(0), "rb")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
streams = os.dup(1), os.dup(2)
own_pid = os.getpid()
sending = _thread.allocate_lock()
scope: Dict[str, Any] = {}
mark = ""
running = False
interrupted = False
loop: Any = None
run_in_jupyter: Any = None
compiler_flags = TOP_LEVEL_AWAIT


def flush() -> None:
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except (OSError, ValueError, AttributeError):
            pass
    # What an extension prints would otherwise wait for the interpreter's exit.
    if libc:
        libc.fflush(c_stdout)


def flush_files() -> None:
    """A script's exit writes out the files that it left open, but an interpreter is killed with its sandbox."""
    for value in list(scope.values()):
        binary = value
        try:
            if type(value) is io.TextIOWrapper:
                binary = value.buffer
            # A pipe could block.
            if type(binary) in (io.BufferedWriter, io.BufferedRandom) and binary.seekable():
                value.flush()
        except ValueError:
            pass
        except OSError as error:
            os.write(streams[1], f"An open file could not be written: {error}\n".encode())


def say(stream: int, text: str) -> None:
    # A child that shares the pipe, such as Node, may have made it non-blocking.
    os.set_blocking(streams[stream], True)
    os.write(streams[stream], f"{mark}{text}\n".encode())


def send(kind: str, formats: Dict[str, Any]) -> None:
    # The lines of two values must not mix, so only the kernel's own process sends any, from one thread at a time.
    if os.getpid() != own_pid:
        return
    flush()
    with sending:
        say(0, "{" + kind)
        for name, content in formats.items():
            if content is TOO_LARGE:
                say(0, "!")
                continue
            text = json.dumps(content)
            for at in range(0, len(text), PIECE):
                say(0, "+" + text[at : at + PIECE])
            say(0, "=" + name)
        say(0, "}")


def simplify(value: Any) -> Any:
    """For a value that JSON has no type for."""
    if type(value).__name__ in ("NaTType", "NAType"):
        return None
    if type(value).__module__ == "numpy" and value.ndim == 0 and value.dtype.kind in "biuf":
        return float(value) if value.dtype.kind == "f" else value.item()
    if type(value).__name__ == "ndarray" and value.dtype.kind in "biuf" and value.size < MOST_VALUES:
        return value.tolist()
    return value.isoformat() if type(value).__name__ == "Timestamp" else str(value)


def plain(value: Any) -> Any:
    """As JSON would carry it, with null for the numbers that JSON lacks."""
    return json.loads(json.dumps(value, default=simplify), parse_constant=lambda _: None)


@functools.lru_cache(None)
def part(name: str) -> Any:
    module = types.ModuleType(f"__{name}__")
    exec(compile(PARTS[name], "<cordon>", "exec"), vars(module))  # noqa: F821
    return module


def data_formats(value: Any) -> Dict[str, Any]:
    """Those that the value has no method for."""
    try:
        origin = type(value).__module__.split(".")[0], type(value).__name__
        if origin == ("matplotlib", "Figure"):
            return dict(part("libraries").draw(value))
        if origin == ("pandas", "DataFrame") and value.columns.is_unique:
            return {"data": plain(value.to_dict(orient="list")) if value.size < MOST_VALUES else TOO_LARGE}
        if isinstance(value, (dict, list)):
            return {"json": plain(value) if len(value) < MOST_VALUES else TOO_LARGE}
    except Exception:
        pass
    return {}


def render(value: Any) -> Dict[str, Any]:
    result: Dict[str, Any] = {"text": repr(value)}
    for name in () if isinstance(value, type) else FORMATS:
        try:
            made = getattr(value, f"_repr_{name}_")()
            made = made[0] if isinstance(made, tuple) else made
            # A mock has every method, so the type of the answer counts.
            if isinstance(made, bytes):
                result[name] = base64.b64encode(made).decode()
            elif isinstance(made, (str, dict, list)):
                result[name] = plain(made)
        except Exception:
            pass
    try:
        if hasattr(type(value), "_repr_mimebundle_"):
            result.update(part("libraries").unbundle(value._repr_mimebundle_(include=None, exclude=None)))
    except Exception:
        pass
    return {**result, **data_formats(value)}


def display(*values: Any, raw: bool = False, **_: Any) -> None:
    for value in values:
        send("display", part("libraries").unbundle(value) if raw else render(value))


def show_figures(*_: Any, **__: Any) -> None:
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot:
        display(*map(pyplot.figure, pyplot.get_fignums()))


def end_figures() -> None:
    """They belong to this cell, also if it failed. An interrupted one has no time to draw them."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot and interrupted:
        pyplot.close("all")
    show_figures()


def adapt(module: Any) -> None:
    getattr(part("libraries"), "adapt_" + ADAPTERS[module.__name__])(module)


def find_module(name: str, path: Any = None) -> Any:
    return __import__("importlib.machinery").machinery.PathFinder.find_spec(name, path)


class ImportHook:
    """Has a library send what it would show, without loading it before a cell does."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        spec = name in ADAPTERS and find_module(name, path)
        if not spec:
            return None
        load = spec.loader.exec_module

        def load_and_adapt(module: Any) -> None:
            load(module)
            adapt(module)

        spec.loader.exec_module = load_and_adapt
        return spec


def shell(command: str) -> None:
    flush()
    __import__("subprocess").run(command, shell=True, check=False)


def parse(code: str, name: str) -> ast.Module:
    """Only a line that Python rejects can be a notebook's command, so the lines of a string stay as they are."""
    lines = code.split("\n")
    while True:
        try:
            tree = compile("\n".join(lines), name, "exec", compiler_flags | ast.PyCF_ONLY_AST)
        except SyntaxError as error:
            at = min(error.lineno or 1, len(lines)) - 1
            magic = re.match(MAGIC, lines[at])
            if not magic:
                raise
            lines[at] = part("libraries").without_magic(magic)
        else:
            assert isinstance(tree, ast.Module)
            return tree


def await_value(coroutine: Any) -> Any:
    global loop
    asyncio = __import__("asyncio")
    loop = loop or asyncio.new_event_loop()
    earlier = asyncio.all_tasks(loop)
    try:
        return loop.run_until_complete(coroutine)
    except KeyboardInterrupt:
        # Its tasks would otherwise go on during a later cell.
        tasks = asyncio.all_tasks(loop) - earlier
        for task in tasks:
            task.cancel()
        if tasks:
            loop.run_until_complete(asyncio.wait(tasks))
        raise


def evaluate(tree: Any, name: str, mode: str) -> Any:
    global compiler_flags
    compiled = compile(tree, name, mode, compiler_flags)
    compiler_flags |= compiled.co_flags & __future__.annotations.compiler_flag
    value = eval(compiled, scope)
    if compiled.co_flags & COROUTINE:
        value = await_value(value)
    return value


def is_hidden(code: str, last: Any) -> bool:
    """Whether a semicolon follows the last expression, other than in a comment."""
    rest = b"\n".join(code.encode().splitlines()[last.end_lineno - 1 :])[last.end_col_offset :]
    return b";" in re.sub(b"#.*", b"", rest)


def run(code: str, name: str) -> None:
    linecache.cache[name] = (len(code), None, code.splitlines(True), name)
    try:
        tree = parse(code, name)
    except SyntaxError as error:
        code = part("libraries").as_notebook(code, error)
        tree = None
    tree = tree or parse(code, name)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    evaluate(tree, name, "exec")
    value = evaluate(ast.Expression(last.value), name, "eval") if isinstance(last, ast.Expr) else None
    if value is not None and not is_hidden(code, last):
        scope["_"] = value
        send("last", render(value))


def report(error: BaseException) -> int:
    """Returns the status that a script would have."""
    frames = error.__traceback__
    while frames and (frames.tb_frame.f_globals is globals() or frames.tb_frame.f_code.co_filename == "<cordon>"):
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    status = 1
    if isinstance(error, KeyboardInterrupt):
        status = STATUS_INTERRUPTED
        lines = [
            line for line in lines if not re.match(rf'  File "{re.escape(OWN_FILE)}", line \d+, in interrupt\n', line)
        ]
    elif isinstance(error, SystemExit) and isinstance(error.code or 0, int):
        status, lines = int(error.code or 0), []
    elif isinstance(error, SystemExit):
        lines = [str(error)]
    try:
        value = str(error)
    except Exception:
        value = ""
    send("error", {"name": type(error).__name__, "value": value, "traceback": "".join(lines)})
    return status


def interrupt(*_: Any) -> None:
    global running, interrupted
    interrupted = True
    if running:
        running = False
        raise KeyboardInterrupt


def boot_ticks() -> int:
    """The clock by which Linux tells when a process started."""
    return int(time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)) * os.sysconf("SC_CLK_TCK"))


def say_usage() -> None:
    both = resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = sum(each.ru_utime + each.ru_stime for each in both)
    unit = 1 if sys.platform == "darwin" else 1024
    say(0, f"%{int(seconds * 1e6)} {max(each.ru_maxrss for each in both) * unit}")


def field() -> str:
    size = requests.readline()
    if not size:
        sys.exit()
    return requests.read(int(size)).decode(errors="surrogateescape")


def serve(count: int) -> None:
    global mark, running, interrupted, run_in_jupyter
    mark, code, directory = field(), field(), field()
    before: Dict[str, Optional[str]] = {}
    for entry in iter(field, ""):
        name, value = entry.split("=", 1)
        before.setdefault(name, os.environ.get(name))
        os.environ[name] = value
    threads, since = set(sys._current_frames()), boot_ticks()
    interrupted = False
    status = 0
    say(0, "<")
    say(1, "<")
    # `cordon serve` asks for this. It comes before `running`, since an interrupt would leave IPython half imported.
    if os.environ.pop("CORDON_JUPYTER", "") and count == 1 and find_module("ipykernel"):
        run_in_jupyter = part("jupyter").start()
    try:
        running = True
        if interrupted:
            interrupt()
        if directory:
            os.chdir(directory)
        try:
            (run_in_jupyter or run)(code, f"<cell {count}>")
        finally:
            end_figures()
        running = False
    except BaseException as error:
        running = False
        status = report(error)
    flush()
    if os.getpid() != own_pid:
        os._exit(status)
    flush_files()
    if interrupted:
        part("leftovers").await_leftovers(threads, since)
    for name, old in before.items():
        os.environ.pop(name, None)
        os.environ.update({} if old is None else {name: old})
    say_usage()
    say(0, f">{status}")
    say(1, f">{status}")


def main() -> None:
    global scope
    # Pickle and multiprocessing look for the cells' names in __main__.
    sys.modules["__kernel__"] = sys.modules["__main__"]
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    scope = module.__dict__
    vars(sys.modules["builtins"]).update(display=display, __shell__=shell)
    sys.path[:0] = own_directory + [os.environ.get("CORDON_WORKSPACE", "")]
    sys.dont_write_bytecode = True
    sys.meta_path.insert(0, ImportHook())
    if "MPLBACKEND" not in os.environ and "matplotlib" in sys.modules:
        sys.modules["matplotlib"].use("agg")
    os.environ.setdefault("MPLBACKEND", "agg")
    for name in ADAPTERS.keys() & sys.modules.keys():
        adapt(sys.modules[name])
    assert isinstance(sys.stdout, io.TextIOWrapper)
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGINT, interrupt)
    for count in range(1, sys.maxsize):
        serve(count)


main()
