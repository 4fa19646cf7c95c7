"""`python -m cordon`, and the `cordon` that pip installs: the command that came with this package."""

import os
import signal
import sys

from ._abi import HOME


def main() -> None:
    # Python ignores these, and a program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(os.path.join(HOME, "bin", "cordon"), ["cordon", *sys.argv[1:]])


if __name__ == "__main__":
    main()
