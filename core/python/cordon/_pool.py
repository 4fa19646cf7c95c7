"""The pool of fresh sandboxes, and the programs that it compiles."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from . import _abi
from ._abi import Error, StrPath, lib, make
from ._command import Command, check_options, compile_in
from ._config import to_json, with_config
from ._jobs import Handle, Owner, in_parallel, perform
from ._result import Result
from ._sandbox import Sandbox, once

# The arguments of a call that are limits of its whole sandbox.
_LIMITS = ("memory", "pids", "cpus", "disk", "stack")


class Program:
    """Compiled code, from Pool.compile(). `result` is the compiler's, and `ok` says whether it succeeded."""

    __module__ = "cordon"

    def __init__(self, pool: "Pool", pointer: int | None, result: Result) -> None:
        self._pool = pool
        self._handle = Handle("program", pointer, lib.program_free) if pointer else None
        self.result = result
        self.ok = result.ok

    def _run_in(self, sandbox: Sandbox, args: Sequence[StrPath], **options: Any) -> Result:
        assert self._handle
        command = Command(args, None, None, check_options(options), last=True)
        return self._handle.use(lambda pointer, job: sandbox._run(command._replace(program=pointer)))

    def run(self, /, args: Sequence[StrPath] = (), **options: Any) -> Result:
        """Runs it in a fresh sandbox, with the options of Pool.run()."""
        if not self.ok:
            raise Error("invalid", "this program did not compile; its `result` says why")
        return self._pool._once(self._run_in, args, **options)


class Pool(Owner):
    """Keeps `ready` sandboxes open ahead of need. None is ever used twice."""

    __module__ = "cordon"

    def __init__(self, ready: int = 4, **config: Any) -> None:
        count = _abi.unsigned("ready", ready)
        self._handle = perform(
            lambda job: Handle("pool", with_config(config, lambda it: make(lib.pool_open, it, count)), lib.pool_close)
        )

    def _discard(self, sandbox: int) -> None:
        try:
            self._handle.call(lib.pool_discard, sandbox)
        except Error:
            lib.close(sandbox)

    def take(self, **limits: object) -> Sandbox:
        """A fresh sandbox, which is the caller's to close. It may outlive the pool, and have other limits."""
        sandbox = Sandbox.__new__(Sandbox)
        changed = to_json(limits) if limits else None
        return self._handle.use(
            lambda pool, job: sandbox._adopt(make(lib.pool_take_with, pool, changed), self._discard)
        )

    @property
    def ready(self) -> int:
        return self._handle.use(lambda pool, job: int(lib.pool_ready(pool)))

    def _once(self, method: Callable[..., Result], *given: object, **options: Any) -> Result:
        limits = {name: value for name in _LIMITS if (value := options.pop(name, None)) is not None}
        return once(partial(self.take, **limits), method, *given, **options)

    def run(self, /, argv: Sequence[StrPath], **options: Any) -> Result:
        """Sandbox.run() in a fresh sandbox. It also takes memory, pids, cpus, disk and stack."""
        return self._once(Sandbox.run, argv, **options)

    def run_code(self, /, code: str | bytes, language: str | None = None, **options: Any) -> Result:
        """Sandbox.run_code() in a fresh sandbox, with those limits too."""
        return self._once(Sandbox.run_code, code, language, **options)

    def compile(self, code: str | bytes, language: str | None = None) -> Program:
        """Compiles once, for many runs. Code in a language that has no compiler is kept as it is."""
        command = Command((), code, language, {})
        return self._handle.use(lambda pool, job: Program(self, *compile_in(pool, job, command)))

    def _bind(self, job: Mapping[str, Any]) -> Callable[[], Result]:
        if not isinstance(job, Mapping) or sum(name in job for name in ("argv", "code", "program")) != 1:
            raise TypeError(f"a job is a dictionary with one of 'argv', 'code' and 'program', not {job!r:.80}")
        options = dict(job)
        if "program" in options:
            program = options.pop("program")
            program = getattr(program, "sync", program)  # it may be of cordon.aio
            if not isinstance(program, Program):
                raise TypeError("a job's 'program' comes from compile(); give source text as 'code'")
            return partial(program.run, **options)
        if "code" in options:
            return partial(self.run_code, **options)
        return partial(self.run, **options)

    def map(self, jobs: Iterable[Mapping[str, Any]], workers: int | None = None) -> list[Result]:
        """Runs each job in a fresh sandbox, on every core, and gives the results in order.

        A job holds the arguments of run() or run_code(), or a `program` and those of its run().
        """
        if workers is not None and workers < 1:
            raise Error("invalid", f"workers must be 1 or more, not {workers!r}")
        return in_parallel([self._bind(job) for job in jobs], workers or os.cpu_count() or 1)
