"""A small root with apt in `root`, and a repository with one package in `repository`."""
import os
import shutil
from pathlib import Path

import engine
from tap import host, need, write

PROGRAMS = "bash cat chmod cp dirname env find gzip id ln ls mkdir mktemp mv sleep stat tee touch wc".split()


def make_root(repository):
    """This machine's apt and dpkg, with the programs and libraries that they need."""
    programs = "apt-get dpkg dpkg-deb dpkg-split sh rm tar diff chown".split()
    files = [shutil.which(name) for name in programs] + ["/usr/lib/apt/methods/file", "/usr/lib/apt/methods/copy"]
    files += ["/usr/lib/apt/methods/store", "/sbin/ldconfig", "/sbin/start-stop-daemon"]
    files += ["/usr/share/dpkg/cputable", "/usr/share/dpkg/tupletable"]
    listing = os.popen(f"ldd {' '.join(files)} 2>/dev/null").read()
    libraries = {word for word in listing.split() if word.startswith("/") and not word.endswith(":")}
    for path in *files, *libraries:
        os.makedirs(f"root{os.path.dirname(path)}", exist_ok=True)
        shutil.copy(path, f"root{path}")
    for path in "etc/apt/apt.conf.d", "etc/dpkg/dpkg.cfg.d", "var/cache/apt", "var/lib/apt", "var/log/apt", "bin":
        os.makedirs(f"root/{path}", exist_ok=True)
    shutil.copy("/bin/sh", "root/bin/sh")
    write("root/var/lib/dpkg/status", "")
    write("root/etc/passwd", "_apt:x:42:65534::/nonexistent:/bin/false\n")
    write("root/etc/apt/sources.list", f"deb [trusted=yes] file:{repository} ./\n")


def make_repository(postinst):
    control = "Package: sample\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: sample\n"
    write("package/DEBIAN/control", control)
    write("package/DEBIAN/postinst", f"#!/bin/sh\n{postinst}\n", 0o755)
    write("package/usr/bin/sample", "#!/bin/sh\necho installed\n", 0o4755)
    write("package/etc/closed", "", 0o440)
    os.mkdir("repository")
    host("dpkg-deb", "-Zgzip", "--build", "package", "repository/sample.deb")
    size, digest = os.path.getsize("repository/sample.deb"), host("sha256sum", "repository/sample.deb").split()[0]
    write("repository/Packages", f"{control}Filename: ./sample.deb\nSize: {size}\nSHA256: {digest}\n")


def make_image():
    """This machine's apt and a few other programs, with a repository that has the package `sample`."""
    need("apt-get")
    make_repository("chown nobody /usr/bin/sample")
    make_root("/repository")
    shutil.move("repository", "root/repository")
    programs = [shutil.which(name) for name in PROGRAMS]
    for path in *programs, *engine.libraries(*programs):
        os.makedirs(f"root{os.path.dirname(path)}", exist_ok=True)
        shutil.copy(path, f"root{path}")
    shutil.copy(shutil.which("bash"), "root/bin/bash")
    return str(Path("root").absolute())
