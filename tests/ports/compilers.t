#!/usr/bin/python3
"""The sources compile against musl, and against RHEL 9's glibc, kernel and libcurl."""
import os
import platform
import re
import subprocess
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from oldest import HEADERS, SYSROOT, gather_other_headers
from tap import BUILD, CALLER, SOURCE, contains, equal, main, need, test, write

NODE_API = SOURCE / "tests/node/node_modules/node-api-headers/include"
COMPILERS = {"glibc 2.34": ["gcc", f"--sysroot={SYSROOT}"], "musl": ["musl-gcc"]}


def errors(compiler, *sources):
    folders = [BUILD, *(SOURCE / name for name in ("core/include", "core", "backends", "plugins")), "other/cjson"]
    flags = [f"-I{folder}" for folder in folders] + ["-idirafter", "other", "-include", "build-config.h", "-std=c11"]
    flags += ["-isystem", NODE_API]
    flags += ["-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-Wno-missing-field-initializers"]
    flags += [f'-D{name}="/x"' for name in re.findall(r"-D(\w+)='", (BUILD / "Makefile").read_text())]
    return subprocess.run([*compiler, *flags, *sources], capture_output=True, text=True).stderr


@test(users=[CALLER], each=COMPILERS, seconds=300)
def the_sources_compile(library):
    need(COMPILERS[library][0], HEADERS, NODE_API)
    gather_other_headers()
    sources = [path for top in ("core", "backends", "plugins") for path in (SOURCE / top).rglob("*.c")]
    foreign = "darwin" if platform.machine() == "x86_64" else "darwin|resume-"
    equal(errors(COMPILERS[library], *(path for path in sources if not re.search(foreign, path.name))), "")
    too_new = "#include <curl/curl.h>\nint option = CURLOPT_PROTOCOLS_STR;\n#include <sys/pidfd.h>\n"
    for number, cause in (2, "CURLOPT_PROTOCOLS_STR"), (3, "sys/pidfd.h"):
        contains(errors(COMPILERS[library], write("new.c", "\n".join(too_new.splitlines()[:number]))), cause)


main()
