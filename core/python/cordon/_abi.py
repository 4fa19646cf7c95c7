"""libcordon as ctypes sees it. Structures that the library makes may be longer than they are here."""

import ctypes
import json
import os
import sys
from ctypes import CFUNCTYPE, POINTER, Structure, c_char, c_char_p, c_int, c_int32, c_int64, c_size_t
from ctypes import c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any, Union

HOME = os.path.dirname(os.path.abspath(__file__))
StrPath = Union[str, bytes, "os.PathLike[str]", "os.PathLike[bytes]"]

CORDON_E_INVALID = 1
CORDON_ANSWER_NO = 1
CORDON_CAN_SIGNALS = 1 << 5
CORDON_WAIT_TURN = 4
CORDON_CONTROL_CANCEL = 3
CORDON_EVENT_ENDED = 3
CORDON_FOREVER = -1
CORDON_NO_FOLLOW, CORDON_RECURSIVE, CORDON_EXCLUSIVE, CORDON_IGNORE_CASE, CORDON_LITERAL = 1, 2, 4, 16, 32
CORDON_ANYWHERE, CORDON_SKIP_IGNORED = 8, 128
CORDON_CONTINUE, CORDON_STOP = 0, 1


class Error(Exception):
    """The sandbox failed or refused. A command that fails is a Result instead.

    `code` is one of invalid, config, plugin, unavailable, refused, unsupported, setup, lost, not_found, denied, limit,
    io and memory. `errno` is the system's cause, or 0.
    """

    __module__ = "cordon"

    def __init__(self, code: str, message: str, errno: int = 0) -> None:
        super().__init__(code, message, errno)
        self.code, self.message, self.errno = code, message, errno

    def __str__(self) -> str:
        return self.message


def _members(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class SandboxError(Structure):
    _fields_ = _members((c_int32, "code os_error"), (c_char * 1016, "message"))


Write = CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)
Progress = CFUNCTYPE(None, c_void_p, c_char_p)
Notify = CFUNCTYPE(None, c_void_p, c_int)


class SandboxSink(Structure):
    _fields_ = _members((Write, "write"), (c_void_p, "context"), (c_int32, "fd reserved"))


class SandboxControl(Structure):
    _fields_ = _members((c_uint16, "kind signal rows columns"))


class SandboxRequest(Structure):
    _fields_ = _members(
        (c_uint64, "size"),
        (POINTER(c_char_p), "argv"),
        (c_char_p, "code language"),
        (POINTER(c_char_p), "env"),
        (c_char_p, "directory user input"),
        (c_uint64, "input_size"),
        (c_int32, "input_fd control_fd"),
        (SandboxSink, "out err"),
        (c_uint32, "rows columns"),
        (c_uint64, "separate_err"),
        (c_int64, "timeout_ms cpu_time_ms output_limit"),
        (Notify, "notify"),
        (c_void_p, "notify_denial notify_context"),
        (c_uint64, "track_changes last"),
        (c_char_p, "source source_language purpose"),
        (c_void_p, "command"),
        (c_char_p, "file_name client"),
        (c_void_p, "program warm"),
        (c_char_p, "context"),
        (c_void_p, "notify_result reserve_result results_context cell"),
    )


class SandboxResult(Structure):
    _fields_ = _members(
        (c_uint64, "size"),
        (c_int32, "outcome exit_code signal truncated"),
        (c_uint64, "cpu_us peak_memory"),
        (c_void_p, "out err"),
        (c_uint64, "out_size err_size"),
    )


class SandboxFacts(Structure):
    _fields_ = _members((c_uint64, "size guarantees abilities"), (c_char_p, "workspace"))


class SandboxEntry(Structure):
    _fields_ = _members(
        (c_char_p, "path target"), (c_uint32, "type mode"), (c_uint64, "size"), (c_int64, "modified_ns")
    )


class SandboxMatch(Structure):
    _fields_ = _members((c_char_p, "path text"), (c_uint64, "line"))


class SandboxDecision(Structure):
    _fields_ = _members(
        (c_int32, "allowed must_sandbox must_inspect has_request_rules"),
        (c_char_p, "reason"),
        (c_char * 1000, "message"),
    )


class SandboxDestination(Structure):
    _fields_ = _members((c_char_p, "host address method path"), (c_uint32, "port own_address"))


class SandboxPolicyEvent(Structure):
    _fields_ = _members((c_uint64, "size"), (c_char_p, "kind subject arguments"), (c_void_p, "destination decision"))


class SandboxQuestion(Structure):
    _fields_ = _members((c_uint64, "size"), (c_char_p, "kind subject detail sandbox text"), (c_int64, "ended_fd"))


class SandboxToolCall(Structure):
    _fields_ = _members(
        (c_uint64, "size to_the_end"),
        (c_void_p, "waiting"),
        (Progress, "progress"),
        (c_void_p, "context parsed_arguments"),
    )


class SandboxToolResult(Structure):
    _fields_ = _members((c_uint64, "size"), (c_char_p, "json text image image_type"), (c_int64, "status"))


Visit = CFUNCTYPE(c_int, c_void_p, c_void_p)
Validator = CFUNCTYPE(c_int, c_void_p, c_char_p, c_char_p, POINTER(SandboxError))
Asker = CFUNCTYPE(c_int, c_void_p, POINTER(SandboxQuestion))
Listener = CFUNCTYPE(None, c_void_p, POINTER(SandboxPolicyEvent))

_TYPES: dict[str, Any] = {
    "v": None,
    "i": c_int,
    "I": c_int64,
    "u": c_uint32,
    "U": c_uint64,
    "z": c_size_t,
    "s": c_char_p,
    "p": c_void_p,
    "E": POINTER(SandboxError),
}

# The result's type, and then the arguments'. Text that must be freed is a plain pointer.
PROTOTYPES = {
    "version": "s",
    "error_name": "si",
    "backends": "ippE",
    "config_new": "p",
    "config_free": "vp",
    "config_load": "ipsE",
    "config_add_json": "ipssE",
    "config_set": "ipsssE",
    "config_guard": "ipsE",
    "config_on_question": "vppp",
    "answer_parse": "is",
    "open": "ippE",
    "attach": "ipspE",
    "listen": "ipiE",
    "running_list": "ipE",
    "save": "ipE",
    "close": "vp",
    "backend_name": "sp",
    "facts": "pp",
    "request_new": "p",
    "request_free": "vp",
    "execute": "ipppE",
    "command_start": "ippipE",
    "command_signal": "ipiE",
    "command_resize": "ipuuE",
    "command_cancel": "vp",
    "command_wait": "ipIpE",
    "command_free": "vp",
    "control": "ipsspE",
    "context_list": "ippE",
    "context_restart": "ipsE",
    "context_remove": "ipsE",
    "result_json": "pp",
    "result_free": "vp",
    "validate": "ipsspE",
    "runtimes": "ippE",
    "read_file": "ipsUUippE",
    "write_file": "ipsszuiE",
    "make_directory": "ipsiE",
    "stat_file": "ipsipE",
    "list_files": "ipsuippE",
    "search_files": "ipsssippE",
    "move_file": "ipssiE",
    "remove_file": "ipsiE",
    "copy_in_with": "ipssiE",
    "copy_out_with": "ipssiE",
    "copy_changes": "ippsE",
    "snapshot_save": "ipssE",
    "held_list": "ipE",
    "held_diff": "ipspipE",
    "held_apply": "ipsppppE",
    "held_discard": "ispE",
    "named_list": "ipE",
    "named_remove": "isE",
    "home_list": "ipE",
    "home_remove": "isE",
    "pool_open": "ipzpE",
    "pool_take_with": "ipspE",
    "pool_compile": "ippppE",
    "program_use": "vpp",
    "program_free": "vp",
    "pool_discard": "vpp",
    "pool_ready": "zp",
    "pool_close": "vp",
    "policy_builder_new": "p",
    "policy_builder_free": "vp",
    "policy_add_config": "ippE",
    "policy_add_validator": "ipsppE",
    "policy_add_listener": "ipppE",
    "policy_build": "ippE",
    "policy_free": "vp",
    "policy_check_tool": "ipssp",
    "policy_check_host": "ippp",
    "policy_check_secret": "ipspp",
    "policy_route": "ipsspE",
    "run_route": "ipspE",
    "tools_open": "ippE",
    "tools_attach": "ippE",
    "tools_add_policy": "vpp",
    "tools_close": "vp",
    "tools_list": "pp",
    "tools_instructions": "pp",
    "tools_call": "ipssppE",
    "tool_call_new": "p",
    "tool_call_cancel": "vp",
    "tool_call_free": "vp",
    "tool_result_free": "vp",
}


class _Library:
    """Its attributes are the library's functions, without `cordon_`."""

    def __init__(self) -> None:
        name = "libcordon.0.dylib" if sys.platform == "darwin" else "libcordon.so.0"
        try:
            self.library = ctypes.CDLL(os.path.join(HOME, "lib", name))
        except OSError as error:
            raise ImportError(f"load libcordon: {error}; install this package with pip or `make install`") from None

    def __getattr__(self, name: str) -> Any:
        function = self.library["cordon_" + name]
        function.restype, *function.argtypes = (_TYPES[letter] for letter in PROTOTYPES[name])
        setattr(self, name, function)
        return function


lib = _Library()
free = ctypes.PyDLL(None).free
free.restype, free.argtypes = None, [c_void_p]


def call(function: Any, *arguments: object) -> None:
    """For a function whose last argument is the error."""
    error = SandboxError()
    if function(*arguments, error) < 0:
        raise Error(lib.error_name(error.code).decode(), decode(error.message), error.os_error)


def make(function: Any, *arguments: object) -> int:
    """For one that gives a pointer through the argument before that."""
    made = c_void_p()
    call(function, *arguments, ctypes.byref(made))
    return present(made.value)


def present(pointer: int | None) -> int:
    if not pointer:
        raise Error("memory", "out of memory")
    return pointer


def copy(pointer: int, size: int) -> bytes:
    """ctypes.string_at() stops at 2 GiB."""
    if size < 1 << 31:
        return ctypes.string_at(pointer, size)
    return (c_char * size).from_address(pointer).raw


def take(pointer: int | None) -> bytes:
    """Copies the library's text, and frees it."""
    try:
        return ctypes.string_at(present(pointer))
    finally:
        free(pointer)


def decode(text: bytes) -> str:
    return text.decode(errors="replace")


def decode_path(path: bytes) -> str:
    return path.decode(errors="surrogateescape")


def encode(text: StrPath) -> bytes:
    """C would stop at a NUL, and act on less than it was given."""
    plain = os.fspath(text)
    try:
        encoded = plain.encode(errors="surrogateescape") if isinstance(plain, str) else plain
    except UnicodeEncodeError as error:
        raise Error("invalid", f"{plain[:40]!r} is not valid text: {error.reason}") from None
    if 0 in encoded:
        raise Error("invalid", f"{encoded[:40]!r} holds a NUL, which only input and the content of files may")
    return encoded


def encode_optional(text: StrPath | None) -> bytes | None:
    return None if text is None else encode(text)


def encode_content(content: str | bytes | bytearray | memoryview) -> bytes:
    if isinstance(content, str):
        return content.encode(errors="surrogateescape")
    return content if isinstance(content, bytes) else memoryview(content).tobytes()


def unsigned(name: str, number: int, bits: int = 32) -> int:
    """ctypes would wrap a number that does not fit."""
    if not 0 <= number < 1 << bits:
        raise Error("invalid", f"{name} must be from 0 to {(1 << bits) - 1}, not {number}")
    return number


def load_json(text: bytes) -> Any:
    return json.loads(decode(text))
