"""Settings for the `vm` backend: emulated, on the kernel that tests/monitor/setup.test unpacked."""

import os
from pathlib import Path

from tap import TOP, need, write

KERNEL = str(next(Path("/opt/cordon-tests/kernel/boot").glob("vmlinuz-*"), "/opt/cordon-tests/kernel"))
(TOP / "caches").mkdir()
(TOP / "caches").chmod(0o1777)


def settings(**options):
    """The tests of one user share the saved boots."""
    need("qemu-system-x86_64", KERNEL)
    os.environ["XDG_CACHE_HOME"] = str(TOP / "caches" / str(os.geteuid()))
    return {"backend": "vm", "backends": {"vm": {"accelerator": "emulate", "kernel": KERNEL, **options}}}


def flags(**options):
    return "--config", write("~/vm.json", settings(**options))
