"""Runs a Python context's cells on ipykernel's own shell, for `cordon serve`.

The shell lives in the kernel's process, with no Jupyter sockets between them. So streams, interrupts, limits and the
warm image are those of any other context. The kernel loads this only where ipykernel is installed."""

import contextlib
import importlib
import os
import sys
import warnings
from typing import Any, Callable, Dict, List, Optional, Tuple

kernel: Any = sys.modules["__kernel__"]
libraries: Any = kernel.part("libraries")
# Under this media type, a bundle carries the formats that E2B adds to Jupyter's.
ADDED = "application/x.cordon"
# The name of the cell that is about to be compiled, and the errors that IPython would have shown for it.
cell_name = ""
errors: List[BaseException] = []

Bundle = Dict[str, Any]


def send(kind: str, bundle: Bundle) -> None:
    standard = {name: content for name, content in bundle.items() if name != ADDED}
    kernel.send(kind, {**libraries.unbundle(standard), **bundle.get(ADDED, {})})


def ignore(*_: Any, **__: Any) -> None:
    pass


def print_page(_shell: Any, data: Any, *_: Any, **__: Any) -> None:
    print(data["text/plain"] if isinstance(data, dict) else data)


def without_margin(lines: List[str]) -> List[str]:
    """In place of IPython's rule, which a comment with a margin of its own misleads."""
    first = next((line for line in lines if line.strip() and not line.lstrip().startswith("#")), "")
    margin = first[: len(first) - len(first.lstrip(" \t"))]
    return [line[len(margin) :] if line.startswith(margin) else line for line in lines]


def run_command(command: str) -> int:
    """IPython's terminal would merge the two streams, and take the command out of an interrupt's reach."""
    subprocess = importlib.import_module("subprocess")
    kernel.flush()
    # As under %%capture, whose streams a child cannot write to.
    out = None if sys.stdout is sys.__stdout__ else subprocess.PIPE
    err = None if sys.stderr is sys.__stderr__ else subprocess.PIPE
    done = subprocess.run(command, shell=True, stdout=out, stderr=err, errors="replace", check=False)
    sys.stdout.write(done.stdout or "")
    sys.stderr.write(done.stderr or "")
    return int(done.returncode)


def make_shell() -> Any:
    zmqshell: Any = importlib.import_module("ipykernel.zmqshell")
    core: Any = importlib.import_module("IPython.core.interactiveshell")

    class Compiler(core.CachingCompiler):  # type: ignore[misc]
        def get_code_name(self, *arguments: Any) -> str:
            """Code that a magic compiles must not replace the cell's lines in tracebacks."""
            global cell_name
            name, cell_name = cell_name, ""
            return name or str(super().get_code_name(*arguments))

    class Formatter(core.DisplayFormatter):  # type: ignore[misc]
        def format(self, value: Any, *arguments: Any, **options: Any) -> Tuple[Bundle, Bundle]:
            bundle, metadata = super().format(value, *arguments, **options)
            # It is empty for a value that has displayed itself.
            if bundle:
                bundle[ADDED] = kernel.data_formats(value)
            return bundle, metadata

    class Publisher(core.DisplayPublisher):  # type: ignore[misc]
        clear_output = ignore

        def publish(self, data: Bundle, *_: Any, update: bool = False, **__: Any) -> None:
            """A client cannot change a result that it has, so E2B sends no updates."""
            if not update:
                send("display", data)

    class LastValue(core.DisplayHook):  # type: ignore[misc]
        write_output_prompt = log_output = ignore

        def write_format_data(self, data: Bundle, *_: Any) -> None:
            send("last", data)

    # Libraries tell a notebook from a terminal by this name.
    class ZMQInteractiveShell(zmqshell.ZMQInteractiveShell):  # type: ignore[misc]
        displayhook_class = LastValue
        display_pub_class = Publisher
        exiter = staticmethod(sys.exit)
        # Variables and the module path stay the sandbox's, and there is no screen.
        init_environment = init_virtualenv = enable_gui = ignore
        # These would keep all output and errors in memory, for a notebook file that nobody saves.
        _tee = staticmethod(lambda channel: contextlib.nullcontext())
        _format_exception_for_storage = ignore

        def init_display_formatter(self) -> None:
            self.display_formatter = Formatter(parent=self)
            self.configurables.append(self.display_formatter)

        def enable_matplotlib(self, gui: Optional[str] = None) -> Tuple[None, str]:
            """The kernel shows figures already, with their data."""
            return None, "inline"

        def system(self, command: str) -> None:
            self.user_ns["_exit_code"] = run_command(self.var_expand(command, depth=1))

        def showtraceback(self, exc_tuple: Any = None, *_: Any, **__: Any) -> None:
            error = (exc_tuple or sys.exc_info())[1]
            if error is not None:
                errors.append(error)

        def showsyntaxerror(self, *_: Any, **__: Any) -> None:
            self.showtraceback()

        showindentationerror = showsyntaxerror

    config = importlib.import_module("traitlets.config").Config()
    config.HistoryManager.enabled = False
    config.PlainTextFormatter.max_seq_length = 0
    shell = ZMQInteractiveShell.instance(
        config=config,
        user_module=sys.modules["__main__"],
        ipython_dir=importlib.import_module("tempfile").mkdtemp(prefix="ipython-"),
        compiler_class=Compiler,
        colors="nocolor",
    )
    cleanups = shell.input_transformer_manager.cleanup_transforms
    cleanups[:] = [without_margin if getattr(each, "__name__", "") == "leading_indent" else each for each in cleanups]
    shell.loop_runner = kernel.await_value
    shell.set_hook("show_in_pager", print_page)
    warnings.filterwarnings("ignore", "To exit: use")
    return shell


def without_shell_frames(error: BaseException) -> BaseException:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("IPython."):
        frames = frames.tb_next
    return error.with_traceback(frames)


def run(shell: Any, code: str, name: str) -> None:
    global cell_name
    cell_name = name
    errors.clear()
    result = shell.run_cell(code, store_history=True)
    if result.error_before_exec is not None:
        raise result.error_before_exec.with_traceback(None)
    # A magic such as %run shows an error without failing the cell.
    for error in result.error_in_exec, *errors:
        if error is not None:
            raise without_shell_frames(error)


def start() -> Optional[Callable[[str, str], None]]:
    """Returns what runs a cell. With a broken ipykernel, cells must still run, if only to repair it."""
    path = sys.path[:]
    # A user's files must not stand in for the modules that IPython imports.
    sys.path[:] = [each for each in path if each not in ("", os.environ.get("CORDON_WORKSPACE"))]
    try:
        shell = make_shell()
    except Exception as error:
        print(f"ipykernel did not start, so this context runs without it. {error!r}", file=sys.stderr)
        return None
    finally:
        sys.path[:] = path
    libraries.has_jupyter = True
    return lambda code, name: run(shell, code, name)
