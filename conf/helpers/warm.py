"""Lets Python start before its code is known. core/runtimes/warm.h gives the protocol.

It runs within sitecustomize, imports the modules to preload, and waits. Then it writes the code to the script's file,
and returns. Python itself runs that file, so tracebacks, `__main__` and the exit are those of a cold start.
"""

import atexit
import os
import site
import sys
from _frozen_importlib_external import PathFinder  # type: ignore  # importlib is slow to import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

MESSAGE_FD, PROGRAM_FD = 3, 4
MARK, STALE = b"cordon-warm\n", b"s"
RUN, SAVE, TRY = b"r", b"s", b"t"
NOT_SAVED = 3

directory = os.path.dirname(__file__)
workspace = os.environ["CORDON_WORKSPACE"]
environment = dict(os.environ)
script = sys.argv[0]
is_last_at_exit = not atexit._ncallbacks()  # a .pth file may have come first
on_exit: "list[Callable[[], None]]" = []  # filled in a resumed copy
copy: "dict[str, Any]" = {}  # what warm_copy.py defines, likewise


def take_file(name: str) -> bytes:
    path = os.path.join(directory, name)
    with open(path, "rb") as file:
        content = file.read()
    os.unlink(path)
    return content


def receive() -> bytes:
    with open(MESSAGE_FD, "rb", buffering=0, closefd=False) as socket:
        return socket.read()


class Imports:
    """Hears of each top-level module that is looked for, found or not."""

    def __init__(self) -> None:
        self.names = {name for name in sys.modules if "." not in name}

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if path is None:
            self.names.add(name)


def preload(modules: "list[str]") -> str:
    """Returns why it failed, if it did. What the modules print belongs to no call, and is dropped."""
    streams = os.dup(1), os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    try:
        for module in modules:
            __import__(module)
    except BaseException as error:
        return f"{module}: {type(error).__name__}: {error}"
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        for number, stream in enumerate(streams, 1):
            os.dup2(stream, number)
            os.close(stream)
    return ""


def signature(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def is_installed_tree(entry: str) -> bool:
    return os.path.isdir(entry) and any(
        name == "os.py" or name.endswith((".dist-info", ".pth")) for name in os.listdir(entry)
    )


def paths_to_watch() -> "list[str]":
    """An install changes a directory on the search path. Files that people edit in place are each watched."""
    installed = tuple(entry + "/" for entry in sys.path if is_installed_tree(entry))
    files = [vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__")]
    loaded = [file for file in files if isinstance(file, str) and not file.startswith(directory)]
    editable = [file for file in loaded if not file.startswith(installed) or os.access(file, os.W_OK)]
    # Another python3 could appear before this one.
    programs = [os.path.join(entry, "python3") for entry in os.get_exec_path()]
    if sys.executable in programs:
        programs = programs[: programs.index(sys.executable) + 1]
    settings = [os.path.join(sys.prefix, "pyvenv.cfg"), site.getusersitepackages()]
    for entry in installed:
        settings += [entry + name for name in os.listdir(entry) if name.endswith(".pth")]
    if "matplotlib" in sys.modules:
        settings.append(os.path.join(sys.modules["matplotlib"].get_configdir(), "matplotlibrc"))
    return [*sys.path, *programs, *editable, *settings]


def is_shadowed(names: "set[str]", file_name: str) -> bool:
    """Whether a cold start would have taken one of these modules from the script's file, or from the workspace."""
    if file_name.partition(".")[0] in names:
        return True
    try:
        entries = os.listdir(workspace)
    except OSError:
        return True
    if "matplotlib" in names and "matplotlibrc" in entries:
        return True
    if workspace not in sys.path:
        return False
    for name in names.intersection(entry.partition(".")[0] for entry in entries):
        spec = PathFinder.find_spec(name, [workspace])
        # A bare directory counts only where no other module has its name.
        if spec and (spec.loader or not getattr(sys.modules.get(name), "__file__", None)):
            return True
    return False


def load(files: "dict[str, bytes]", name: str) -> "dict[str, Any]":
    scope: "dict[str, Any]" = {"__name__": name}
    exec(compile(files[name], name, "exec"), scope)
    return scope


def save(files: "dict[str, bytes]", names: "set[str]", temporary: "set[str]") -> None:
    """Returns only in a resumed copy."""
    os.write(1, MARK)
    if files["preload"] and set(os.listdir(os.path.dirname(directory))) - temporary:
        fail("a preloaded module made a temporary file", NOT_SAVED)
    try:
        saver = load(files, "warm_save.py")
        copy.update(load(files, "warm_copy.py"))
        names.update(name for name in sys.modules if "." not in name)
        saver["save"](PROGRAM_FD, len(MARK))
        on_exit.append(copy["begin"](is_last_at_exit))
    except Exception as error:
        fail(str(error), NOT_SAVED)


def fail(cause: str, status: int) -> None:
    os.write(2, f"{cause}\n".encode(errors="replace"))
    os._exit(status)


def place(name: str, content: bytes) -> None:
    try:
        os.makedirs(directory, 0o700, exist_ok=True)
        with open(os.path.join(directory, name), "wb") as file:
            file.write(content)
    except OSError as error:
        fail(f"cordon: the code could not be written: {error}", 1)


def take_command_line(path: str, arguments: "list[str]") -> bool:
    """Returns whether Python will now run that file."""
    if path != script and not (copy and copy["rename_script"](script, path)):
        return False
    sys.argv[:] = [path, *arguments]
    if hasattr(sys, "orig_argv"):
        sys.orig_argv[-1:] = sys.argv
    return True


def run_exit_actions() -> None:
    for action in on_exit:
        action()


def main() -> None:
    files = {name: take_file(name) for name in os.listdir(directory)}
    os.rmdir(directory)
    atexit.register(run_exit_actions)

    # Nothing of the workspace may run before a caller asks for that.
    own_entries = [(at, entry) for at, entry in enumerate(sys.path) if entry in (directory, workspace)]
    sys.path[:] = [entry for entry in sys.path if entry not in (directory, workspace)]
    imports = Imports()
    sys.meta_path.insert(0, imports)
    before = {path: signature(path) for path in sys.path}
    temporary = set(os.listdir(os.path.dirname(directory)))
    failure = preload(files["preload"].decode().split())
    sys.meta_path.remove(imports)
    watched = {**{path: signature(path) for path in paths_to_watch()}, **before}

    message = receive()
    if message == SAVE and failure:
        fail(failure, 1)
    if message == SAVE:
        save(files, imports.names, temporary)
        message = receive()
    if message == TRY and on_exit:
        os.write(1, MARK)
    if not message.startswith(RUN):
        os._exit(0)

    for at, entry in own_entries:
        sys.path.insert(at, entry)
        sys.path_importer_cache.pop(entry, None)
    name, code, *words = message[len(RUN) :].split(b"\0")
    path = os.path.join(directory, os.fsdecode(name))
    arguments = [os.fsdecode(word) for word in words]
    place(path, code)
    is_stale = any(signature(path) != known for path, known in watched.items())
    if is_stale:
        os.write(MESSAGE_FD, STALE)
    os.close(MESSAGE_FD)
    if is_stale or failure or is_shadowed(imports.names, os.fsdecode(name)) or not take_command_line(path, arguments):
        place("sitecustomize.py", files["sitecustomize.py"])
        os.execvpe("python3", ["python3", path, *arguments], environment)


main()
