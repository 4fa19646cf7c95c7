"""Sandboxes, and the calls that use a fresh sandbox once."""
# mypy: enable-incomplete-feature=Unpack

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _abi
from ._abi import StrPath, call, encode, lib, load_json, make, take
from ._command import Command, Process, RunOptions, StartOptions, check_options, execute
from ._config import to_json, with_config
from ._files import Files
from ._jobs import Handle, Job, Owner, perform
from ._result import Result

if TYPE_CHECKING:
    from typing_extensions import Unpack

# The arguments of a one-off call that belong to its command. The rest are the config's.
_PER_CALL = ("args", "stdin", "stdout", "stderr", "workdir", "tty", "track_changes", "out", "file_name", "context")


class Validation(NamedTuple):
    valid: bool
    errors: list[str]
    warnings: list[str]
    language: str


class Runtime(NamedTuple):
    name: str
    version: str | None
    available: bool


class Context(NamedTuple):
    name: str
    language: str
    directory: str
    running: bool
    cells: int


class Backend(NamedTuple):
    name: str
    available: bool
    reason: str | None
    enforces: list[str]
    abilities: list[str]


def _close(sandbox: int) -> None:
    try:
        call(lib.save, sandbox)
    finally:
        lib.close(sandbox)


class Sandbox(Files, Owner):
    """An open sandbox. Keyword arguments are the config's keys, or options such as `timeout` and `memory`.

    Its files last until it is closed, and several threads may use it at once.
    """

    __module__ = "cordon"
    _single_use = False

    def __init__(self, **config: Any) -> None:
        def work(job: Job[None]) -> None:
            self._open(config)._handle.call(lib.listen, -1, None)

        perform(work)

    def _open(self, config: dict[str, Any]) -> "Sandbox":
        return self._adopt(with_config(config, partial(make, lib.open)), _close)

    def _adopt(self, pointer: int, release: Callable[[int], object]) -> "Sandbox":
        self._handle = Handle("sandbox", pointer, release)
        facts = _abi.SandboxFacts.from_address(lib.facts(pointer))
        self._signals = bool(facts.abilities & _abi.CORDON_CAN_SIGNALS)
        self.backend: str = lib.backend_name(pointer).decode()
        self.workspace: str = _abi.decode_path(facts.workspace)
        return self

    def _execute(
        self, argv: Sequence[StrPath], code: str | bytes | None, language: str | None, options: RunOptions
    ) -> Result:
        return self._run(Command(argv, code, language, check_options(options), self._single_use))

    def _run(self, command: Command) -> Result:
        def work(pointer: int, job: Job[Result]) -> Result:
            return execute(pointer, job, command, self._signals, self._handle.users == 1)

        return self._handle.use(
            work,
            callable(command.options.get("stdout")) or callable(command.options.get("stderr")),
        )

    def run(self, argv: Sequence[StrPath], **options: "Unpack[RunOptions]") -> Result:
        """Runs a command to its end. A stream with a function or a file goes there as it comes, and is not captured.

        The options are stdin, stdout, stderr, env, workdir, user, tty, timeout, cpu_time, max_output, track_changes
        and out.
        """
        return self._execute(argv, None, None, options)

    def run_code(
        self,
        code: str | bytes,
        language: str | None = None,
        *,
        args: Sequence[StrPath] = (),
        **options: "Unpack[RunOptions]",
    ) -> Result:
        """As run(), for source text, which is compiled first if its language needs that.

        With `context`, a name, the code is a cell: its state lasts, and the result has its `results`.
        """
        return self._execute(args, code, language, options)

    def start(
        self,
        argv: Sequence[StrPath] = (),
        *,
        code: str | bytes | None = None,
        language: str | None = None,
        **options: "Unpack[StartOptions]",
    ) -> Process:
        """Starts a command, or code, in the background. A failure to start is raised by its wait()."""
        return Process(self._handle, Command(argv[:], code, language, check_options(options)), self._signals)

    def _json(self, function: Any, *arguments: object) -> Any:
        return load_json(self._handle.use(lambda pointer, job: take(make(function, pointer, *arguments))))

    def validate(self, code: str | bytes, language: str | None = None) -> Validation:
        """Checks the syntax, without running the code."""
        found = self._json(lib.validate, encode(code), _abi.encode_optional(language))
        return Validation(*map(found.get, Validation._fields))

    def runtimes(self) -> list[Runtime]:
        return [Runtime(*map(each.get, Runtime._fields)) for each in self._json(lib.runtimes)["runtimes"]]

    def contexts(self) -> list[Context]:
        return [Context(*map(each.get, Context._fields)) for each in self._json(lib.context_list)["contexts"]]

    def restart_context(self, name: str) -> None:
        """Ends its interpreter, and a cell that is under way. Its next cell starts afresh."""
        self._handle.use(lambda pointer, job: call(lib.context_restart, pointer, encode(name)))

    def remove_context(self, name: str) -> None:
        self._handle.use(lambda pointer, job: call(lib.context_remove, pointer, encode(name)))

    def control(self, operation: str, /, **arguments: object) -> dict[str, Any]:
        """Asks about the running sandbox, or changes it: pause, resume, usage, rules, ports, or a plugin's own."""
        reply: dict[str, Any] = self._json(lib.control, encode(operation), to_json(arguments))
        return reply

    def allow(self, *hosts: str, save: bool = False) -> None:
        """With `save`, the rule is also written to the sandbox's profile or config."""
        self.control("rules", allow=hosts, save=save)

    def deny(self, *hosts: str, save: bool = False) -> None:
        """It also cuts the open connections to them."""
        self.control("rules", deny=hosts, save=save)

    def publish(self, *ports: int | str) -> None:
        self.control("ports", publish=ports)

    def logs(self, after: int = 0) -> list[dict[str, Any]]:
        """The latest commands, connections and denials whose `number` is past `after`."""
        return list(self.control("logs", after=after)["events"])

    def questions(self) -> list[dict[str, Any]]:
        """Those that wait for an answer, each with its `number`, `kind`, `subject`, `detail` and `text`."""
        return list(self.control("questions")["questions"])

    def answer(self, number: int, answer: str) -> None:
        """One of "once", "run", "always" and "no"."""
        self.control("answer", number=number, answer=answer)

    def pause(self) -> None:
        self.control("pause")

    def resume(self) -> None:
        self.control("resume")

    def stop(self) -> None:
        """Ends its processes and refuses later commands, whoever holds it."""
        self.control("stop")


def once(opener: Callable[[], Sandbox], method: Callable[..., Result], *given: object, **options: Any) -> Result:
    def work(job: Job[Result]) -> Result:
        with opener() as sandbox:
            sandbox._single_use = True
            return method(sandbox, *given, **options)

    return perform(work, any(map(callable, options.values())))


def run(argv: Sequence[StrPath], **config: Any) -> Result:
    """Runs a command in a fresh sandbox. It takes the keyword arguments of Sandbox() and of Sandbox.run()."""
    options = {name: config.pop(name) for name in _PER_CALL if name in config}
    return once(lambda: Sandbox.__new__(Sandbox)._open(config), Sandbox.run, argv, **options)


def run_code(code: str | bytes, language: str | None = None, **config: Any) -> Result:
    """Runs code in a fresh sandbox. It takes the keyword arguments of Sandbox() and of Sandbox.run_code()."""
    options = {name: config.pop(name) for name in _PER_CALL if name in config}
    return once(lambda: Sandbox.__new__(Sandbox)._open(config), Sandbox.run_code, code, language, **options)


def backends(**config: Any) -> list[Backend]:
    """Each installed backend: whether it works here, and what it enforces."""
    found = load_json(perform(lambda job: take(with_config(config, partial(make, lib.backends)))))
    return [Backend(*map(each.get, Backend._fields)) for each in found["backends"]]


def attach(which: str, **config: Any) -> Sandbox:
    """A running sandbox of yours, by its name, the start of its id, or ".". Closing this leaves it running."""
    sandbox = Sandbox.__new__(Sandbox)
    return perform(
        lambda job: sandbox._adopt(with_config(config, lambda it: make(lib.attach, it, encode(which))), lib.close)
    )


def list_running() -> list[dict[str, Any]]:
    """Your running sandboxes, as `cordon ps --json` gives them."""
    return list(load_json(perform(lambda job: take(make(lib.running_list))))["sandboxes"])


def list_named() -> list[dict[str, Any]]:
    """The sandboxes that Sandbox(name=...) has kept, as `cordon ls --json` gives them."""
    return list(load_json(take(make(lib.named_list)))["sandboxes"])


def remove_named(name: str) -> None:
    perform(lambda job: call(lib.named_remove, encode(name)))


def list_homes() -> list[dict[str, Any]]:
    """The lasting homes, as `cordon ls --json` gives them."""
    return list(load_json(take(make(lib.home_list)))["homes"])


def remove_home(name: str) -> None:
    perform(lambda job: call(lib.home_remove, encode(name)))
