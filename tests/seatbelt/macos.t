#!/usr/bin/python3
"""The core, the command and the plugins that a Mac needs, compiled and linked for macOS. Nothing here runs there."""
import os
import re
import shutil
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from tap import BUILD, CACHE, CALLER, SOURCE, Skip, contains, equal, host, main, test, write

ZIG = shutil.which("zig", path=f"{CACHE}/zig/bin:{os.environ['PATH']}")
PLUGINS = ["backends/seatbelt", "backends/process", "plugins/conform", "plugins/egress", "plugins/audit"]
PLUGINS += ["plugins/packages", "plugins/tools"]
SHARED = [SOURCE / "plugins/common" / name for name in ("journal.c", "journal-service.c", "setting.c", "wrapper-log.c")]
SHARED.append(SOURCE / "plugins/common/inside.c")
STREAM = [SOURCE / "backends/guest" / name for name in ("mux.c", "mux-channel.c", "setup.c")]
STREAM += [path for folder in ("client", "stream") for path in (SOURCE / "backends" / folder).glob("*.c")]
STREAM.append(SOURCE / "examples/plugins/ssh.c")
LEFT_OUT = re.compile(
    r"/resume-|-linux\.c$|/process/(cgroup|input-file|input-pipe|wire)\.c$"
    r"|/core/running/(?!questions|unsupported)|/core/(python|node)/"
)
# Zig leaves this one of macOS's headers out.
XATTR_H = """#include <sys/types.h>
ssize_t flistxattr(int, char *, size_t, int);
ssize_t fgetxattr(int, const char *, void *, size_t, u_int32_t, int);
int fsetxattr(int, const char *, const void *, size_t, u_int32_t, int);
int fremovexattr(int, const char *, int);
"""
MACH_O_64, ARM64, PROGRAM, LIBRARY = 0xFEEDFACF, 0x0100000C, 2, 6


def link(target, *inputs):
    """Not through `zig cc`, which first spends ten seconds on run-time libraries that nothing here calls."""
    kind = ["build-lib", "-dynamic"] if target.endswith(".dylib") else ["build-exe"]
    flags = ["-target", "aarch64-macos", "-fno-compiler-rt", "-fno-ubsan-rt", "-fno-allow-shlib-undefined", "-lc"]
    host(ZIG, *kind, *flags, f"-femit-bin={target}", *inputs)
    magic, processor, _, made = struct.unpack("<4I", Path(target).read_bytes()[:16])
    equal((magic, processor, made), (MACH_O_64, ARM64, LIBRARY if target.endswith(".dylib") else PROGRAM))


def sources(folder):
    return [path for path in sorted((SOURCE / folder).rglob("*.c")) if not LEFT_OUT.search(str(path))]


def cjson_stub():
    """Names the symbols of this machine's cJSON, so that the linker still finds every other one missing."""
    library = Path(host("pkg-config", "--variable=libdir", "libcjson").strip()) / "libcjson.so"
    names = ", ".join("_" + name for name in re.findall(r" T (cJSON\w+)", host("nm", "-D", library)))
    targets = "targets: [ arm64-macos ]"
    head = f"--- !tapi-tbd\ntbd-version: 4\n{targets}\ninstall-name: /usr/local/lib/libcjson.1.dylib\n"
    write("libcjson.tbd", f"{head}exports:\n  - {targets}\n    symbols: [ {names} ]\n...\n")
    return ["-L.", "-lcjson"]


def compile_all(paths):
    shutil.copy(Path(host("pkg-config", "--variable=includedir", "libcjson").strip()) / "cjson/cJSON.h", ".")
    write("sys/xattr.h", XATTR_H)
    folders = [".", BUILD, *(SOURCE / name for name in ("core/include", "core", "backends", "plugins"))]
    flags = [f"-I{folder}" for folder in folders] + ["-include", "build-config.h", "-std=c11", "-fvisibility=hidden"]
    flags += ["-Wall", "-Wextra", "-Werror", "-Wno-missing-field-initializers"]
    flags += [f'-D{name}="/x"' for name in re.findall(r"-D(CORDON_\w+)=", (BUILD / "Makefile").read_text())]
    system = Path(re.search(r'lib_dir"? *[=:] *"(.*)"', host(ZIG, "env"))[1]).resolve()
    flags += ["-target", "arm64-apple-macos13", "-nostdinc"]
    flags += [f"-isystem{system}/{name}" for name in ("include", "libc/include/any-macos-any")]
    objects = {path: f"{number}-{path.stem}.o" for number, path in enumerate(paths)}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = [pool.submit(host, ZIG, "clang", *flags, "-c", path, "-o", made) for path, made in objects.items()]
    faults = [job.exception().args[0].stderr for job in jobs if job.exception()]
    assert not faults, "\n".join(re.findall(".*error.*", "".join(faults)))
    return objects


@test(users=[CALLER], seconds=600)
def the_macos_sources_compile_and_link():
    if not ZIG:
        raise Skip("zig is not installed; put it or micromamba on PATH, and run ./quickstart test all")
    os.environ.update(ZIG_GLOBAL_CACHE_DIR=os.path.abspath("cache"), ZIG_LOCAL_CACHE_DIR=os.path.abspath("cache"))
    objects = compile_all([*SHARED, *STREAM, *(path for folder in ["core", *PLUGINS] for path in sources(folder))])

    def part(folder):
        return [objects[path] for path in sources(folder)]

    cjson = cjson_stub()
    exported = [objects[SOURCE / "core" / name] for name in ("base/error.c", "process/spawn.c")]
    helpers = [made for made in part("core/base") + part("core/process") if made not in exported]
    host(ZIG, "ar", "--format=darwin", "rcs", "libbase.a", *helpers)
    library = [made for made in part("core") if made not in helpers + part("core/cli")]
    link("libcordon.dylib", *library, "libbase.a", *cjson)
    link("cordon", *part("core/cli"), "libbase.a", "libcordon.dylib", *cjson)
    for folder in PLUGINS:
        link("plugin.dylib", *part(folder), *map(objects.get, SHARED), "libbase.a", "libcordon.dylib", *cjson)
    link("plugin.dylib", *map(objects.get, STREAM), "libbase.a", "libcordon.dylib", *cjson)
    try:
        link("lacking.dylib", *part(PLUGINS[0]), "libbase.a", *cjson)
    except AssertionError as failure:
        contains(failure.args[0].stderr, "undefined symbol: _cordon_spawn")
    else:
        raise AssertionError("the linker lets a missing symbol pass")


main()
