#!/usr/bin/python3
"""Plugins that were built for the first release, whose headers are frozen in abi-v1, still work."""
import os
import re
import shutil
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from tap import PREFIX, SOURCE, TOP, USER, build, data, equal, host, main, need, test, write

FROZEN = shutil.copytree(SOURCE / "tests/kit/abi-v1", TOP / "abi-v1")
BUBBLE, POLITE = (build(f"examples/plugins/{name}.c", f"{name}.so", f"-I{FROZEN}") for name in ("bubble", "polite"))
TEXT = re.sub(r"(?s)/\*.*?\*/", "", "".join(path.read_text() for path in sorted(FROZEN.rglob("*.h"))))

# The core or the plugin records the size of these, so they may grow.
GROWING = {"SandboxSetup", "SandboxPlugin", "SandboxRequest", "SandboxResult", "SandboxSpec", "SandboxFacts"}


def quantities():
    """C expressions for each constant, and for the place and size of each member."""
    yield from re.findall(r"#define (CORDON_\w+) +(?:CORDON_BIT|UINT32_MAX|\(-|\d)", TEXT)
    for body in re.findall(r"enum \w+ \{(.*?)\}", TEXT, re.S):
        yield from re.findall(r"CORDON_\w+", body)
    for name, body in re.findall(r"struct (\w+) \{(.*?)\}", TEXT, re.S):
        if name not in GROWING:
            yield f"sizeof({name})"
        for member in re.findall(r"(\w+)(?:\[\d+\])?[,;]", re.sub(r"\(\*(\w+)\)\(.*?\)", r"\1", body, flags=re.S)):
            yield from (f"offsetof({name}, {member})", f"sizeof((({name} *)0)->{member})")


def measure(headers):
    lines = "".join(f'printf("{each} = %lld\\n", (long long)({each}));\n' for each in quantities())
    source = write("measure.c", f"#include <cordon/plugin.h>\n#include <stdio.h>\nint main(void) {{\n{lines}}}\n")
    host("cc", f"-I{headers}", "-o", "measure", source)
    return set(host("./measure").splitlines())


@test(users=[USER])
def no_member_has_moved_and_no_constant_has_changed():
    first = measure(FROZEN)
    equal((first - measure(PREFIX / "include"), len(first) > 250), (set(), True))


@test(users=[USER])
def every_function_keeps_its_signature():
    declarations = re.findall(r"(?m)^CORDON_API [^;]*;", TEXT)
    source = write("again.c", "#include <cordon/plugin.h>\n" + "\n".join(declarations))
    host("cc", "-fsyntax-only", "-Werror", f"-I{PREFIX}/include", source)
    names = {re.search(r"(cordon_\w+)\(", each)[1] for each in declarations}
    equal(names - set(host("nm", "-Dj", PREFIX / "lib/libcordon.so").split()), {"cordon_plugin_v1"})


@test(users=[USER])
def a_backend_and_a_wrapper_of_the_first_release_work():
    need("bwrap")
    config = write("config.json", {"backend": BUBBLE, "wrappers": [POLITE]})
    made = data("run", "--config", config, "--lang", "bash", "-c", "cat; echo $OMP_NUM_THREADS; exit 3", input="in\n")
    equal((made["stdout"], made["exit_code"], made["backend"]), ("in\n1\n", 3, "bubble"))


main()
