"""For the tests of warm runtimes."""

import contextlib

from installed import cordon
from tap import wait_until

# Code that says whether its own interpreter is warm.
PROBES = {
    "python": "import os; print('cordon-resume' in os.readlink('/proc/self/exe'))",
    "javascript": "console.log(process.moduleLoadList.includes('NativeModule net'))",
    "ruby": "p File.read('/proc/self/cmdline') !~ /\\0-I/",
}


def is_warm(runner, language="python", **options):
    result = runner.run_code(PROBES[language], language, **options)
    assert result.exit_code == 0, result
    return result.stdout.lower() == "true\n"


@contextlib.contextmanager
def warmed(kind, language="python", **config):
    """A pool or a sandbox whose next call is warm."""
    with getattr(cordon, kind)(**config) as runner:
        wait_until(lambda: is_warm(runner, language))
        yield runner
