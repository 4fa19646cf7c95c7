"""What a resumed copy of Python does differently: it renews what no two runs may share, and it ends quickly."""

import _thread
import _weakref
import ctypes
import gc
import io
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# Beyond this many new objects, listing them would cost more time and memory than it saves.
MOST_NEW_BLOCKS = 50000
# More than a PyConfig has. It lies within the interpreter's state, which is far larger.
CONFIG_WORDS = 80

saved_modules = [name for name in sys.modules if name not in ("__main__", "builtins", "sys")]


def reseed() -> None:
    """The handlers of a fork have seen to the `random` module, but not to these."""
    modules = sys.modules
    if "numpy.random" in modules:
        modules["numpy.random"].seed()
    if "torch" in modules:
        modules["torch"].seed()
    if "_ssl" in modules:
        modules["_ssl"].RAND_add(os.urandom(32), 32)
    if "threading" in modules:
        modules["threading"].main_thread()._native_id = _thread.get_native_id()  # which Python 3.9 forgets
    if "multiprocessing.process" in modules:
        modules["multiprocessing.process"].current_process().authkey = os.urandom(32)


def reopen_input(text: "Any") -> None:
    """Each layer remembers whether it can seek, and the input may now be another kind of file."""
    raw = io.FileIO(0, "rb", closefd=False)
    raw.name = "<stdin>"
    io.BufferedReader.__init__(text.buffer, raw)
    io.TextIOWrapper.__init__(text, text.buffer, text.encoding, text.errors, "\n", False, text.write_through)


def follow_terminal(text: "Any") -> None:
    if text.isatty() and not text.write_through:
        text.reconfigure(line_buffering=True)


def rename_script(old: str, new: str) -> bool:
    """Python will take the script's path from its PyConfig. That differs between versions, so the field is found by
    its value. /proc reads through each word that may be a pointer, where a wrong guess is only an error."""
    wanted = (old + "\0").encode("utf-32-le", "surrogatepass")
    try:
        get_config, decode = ctypes.pythonapi["_Py_GetConfig"], ctypes.pythonapi["Py_DecodeLocale"]
        memory = os.open("/proc/self/mem", os.O_RDONLY)
    except (AttributeError, OSError):
        return False

    def points_to_old(word: int) -> bool:
        try:
            return os.pread(memory, len(wanted), word) == wanted
        except (OSError, OverflowError):
            return False

    get_config.restype = decode.restype = ctypes.c_void_p
    words = (ctypes.c_uint64 * CONFIG_WORDS).from_address(get_config())
    fields = [at for at, word in enumerate(words) if word > 1 << 16 and points_to_old(word)]
    os.close(memory)
    path = decode(os.fsencode(new), None)
    if len(fields) != 1 or not path:
        return False
    words[fields[0]] = path
    return True


def acts_when_destroyed(thing: object) -> bool:
    if issubclass(type(thing), type):
        return "__del__" in vars(thing)
    if type(thing) is not _weakref.ReferenceType or thing.__callback__ is None:
        return False
    # Those of weak containers, and of the caches of abstract classes, only tidy up.
    callback = thing.__callback__
    is_containers = getattr(callback, "__module__", None) in ("weakref", "_weakrefset")
    return not is_containers and getattr(callback, "__name__", None) != "_destroy"


def needs_finalizing(first_object: object) -> bool:
    """Whether the code has left a thread, a file, or an object with a finalizer. Only its own objects are listed, since
    the saved ones are frozen; if the first is missing, it has frozen more."""
    if _thread._count() or len(os.listdir("/proc/self/fd")) > 4:
        return True
    objects = gc.get_objects()
    if id(first_object) not in map(id, objects):
        return True
    return any(hasattr(kind, "__del__") for kind in set(map(type, objects))) or any(map(acts_when_destroyed, objects))


def end(kept: "list[object]", most_blocks: int, is_last: bool) -> None:
    """Taking pandas apart lasts ten times as long as a short run, so that is skipped where nothing could tell."""
    try:
        must_finalize = not is_last or sys.getallocatedblocks() > most_blocks or needs_finalizing(kept)
    except Exception:
        must_finalize = True
    if must_finalize:
        gc.unfreeze()
        return
    # Python must still end by itself, as only it knows the exit status. It leaves whole the modules that it cannot see.
    kept.extend(sys.modules.pop(name, None) for name in saved_modules)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))


def begin(is_last: bool) -> "Callable[[], None]":
    """Returns what to do at the exit. `is_last` says that no other handler will follow it."""
    reseed()
    reopen_input(sys.stdin)
    follow_terminal(sys.stdin)
    follow_terminal(sys.stdout)
    gc.freeze()  # the new input is no file of the code's
    kept: "list[object]" = []
    most_blocks = sys.getallocatedblocks() + MOST_NEW_BLOCKS
    return lambda: end(kept, most_blocks, is_last)
