"""The tools that a model gets."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from . import _abi
from ._abi import decode, encode, lib, load_json, make, take
from ._config import with_config
from ._jobs import Handle, Job, Owner, perform
from ._policy import Arguments, Policy, encode_arguments
from ._sandbox import Sandbox


class ToolResult(NamedTuple):
    data: dict[str, Any]
    text: str
    image: str | None
    image_type: str | None
    status: int


def _take(pointer: int) -> ToolResult:
    try:
        made = _abi.SandboxToolResult.from_address(pointer)
        image, kind = (None if text is None else decode(text) for text in (made.image, made.image_type))
        return ToolResult(load_json(made.json), decode(made.text), image, kind, made.status)
    finally:
        lib.tool_result_free(pointer)


class Tools(Owner):
    """The tool table, for an open sandbox and under its config; or, given a config, with a sandbox of its own, which
    opens at the first call. Each call must also pass `policy`, such as one with validators."""

    __module__ = "cordon"

    def __init__(self, sandbox: Sandbox | None = None, *, policy: Policy | None = None, **config: Any) -> None:
        if sandbox and config:
            raise TypeError("tools for an open sandbox take its config; give the sandbox or a config, not both")

        def adopt(pointer: int) -> Handle:
            if policy:
                lib.tools_add_policy(pointer, policy._pointer)
            # The library borrows the policy until then.
            return Handle("tool table", pointer, lambda tools: (lib.tools_close(tools), policy))

        self._sandbox, self._callbacks = sandbox, bool(policy and policy._callbacks)
        if sandbox:
            parent = sandbox._handle
            self._handle = parent.use(lambda pointer, job: parent.adopt(adopt(make(lib.tools_attach, pointer))))
        else:
            self._handle = perform(lambda job: adopt(with_config(config, partial(make, lib.tools_open))))

    def _text(self, function: Any) -> bytes:
        return self._handle.use(lambda tools, job: take(function(tools)), self._callbacks)

    def definitions(self) -> list[dict[str, Any]]:
        """Those that the policy allows, as MCP lists them: `name`, `description`, `inputSchema` and more."""
        return list(load_json(self._text(lib.tools_list))["tools"])

    def instructions(self) -> str:
        """For the model's prompt: the workspace, the policy in force, the skills and the memory."""
        return decode(self._text(lib.tools_instructions))

    def call(
        self, name: str, arguments: Arguments | None = None, *, progress: Callable[[str], object] | None = None
    ) -> ToolResult:
        """A failed command is a result. The message of an Error is written for the model."""

        def work(tools: int, job: Job[ToolResult]) -> ToolResult:
            pointer = _abi.present(lib.tool_call_new())
            try:
                watch = _abi.SandboxToolCall.from_address(pointer)
                if progress:
                    tell = progress
                    watch.progress = _abi.Progress(lambda context, text: job.ask(lambda: tell(decode(text))))
                job.on_cancel(lambda: lib.tool_call_cancel(pointer))
                given = None if arguments is None else encode_arguments(arguments)
                return _take(make(lib.tools_call, tools, encode(name), given, pointer))
            finally:
                job.on_cancel(None)
                lib.tool_call_free(pointer)

        return self._handle.use(work, self._callbacks or progress is not None)
