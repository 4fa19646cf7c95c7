"""Builds conf/Containerfile with Podman. No public registry is used: its base is a fresh Debian tree."""

import os
import subprocess

from tap import BUILD, SOURCE, host, write
from trees import debian_tree

NAME = "localhost/cordon:latest"
BASE = "localhost/cordon-base:1"
SETTINGS = '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\nruntime = "runc"\n'


def build():
    """Returns the image as an archive. Podman keeps its layers, so only a changed source is compiled again."""
    home = BUILD / "system/podman"
    podman = ["podman", "--root", home / "data", "--runroot", home / "run", "--tmpdir", home / "tmp"]
    variables = dict(os.environ, CONTAINERS_CONF=str(write(home / "containers.conf", SETTINGS)))
    if subprocess.run([*podman, "image", "exists", BASE], env=variables).returncode:
        tree = debian_tree("image-base", "ca-certificates")
        host("tar", "-c", "--exclude=./var/cache/apt/archives/*", "-f", home / "base.tar", "-C", tree, ".")
        host(*podman, "import", home / "base.tar", BASE, env=variables)
        os.remove(home / "base.tar")
    flags = "--isolation", "chroot", "--pull-never", "--layers", "--build-arg", f"BASE={BASE}", "--tag", NAME
    host(*podman, "build", *flags, "--file", "conf/Containerfile", ".", cwd=SOURCE, env=variables)
    archive = home / "cordon.tar"
    archive.unlink(missing_ok=True)
    host(*podman, "save", "--output", archive, NAME, env=variables)
    host(*podman, "image", "prune", "--force", "--filter", "until=24h", env=variables)
    return archive
