#!/usr/bin/python3
"""The rules of docs/architecture.md, checked on the sources and on the installed objects."""
import os
import re
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from tap import BUILD, CALLER, PREFIX, SOURCE, equal, host, main, symbols, test

INCLUDES = {
    str(path.relative_to(SOURCE)): re.findall(r'^#include "(.*\.h)"', path.read_text(), re.M)
    for top in ("core", "backends", "plugins")
    for path in (SOURCE / top).rglob("*.[ch]")
    if "node_modules" not in path.parts
}
# From the bottom up. A folder of the core may use only those before it.
FLOORS = "base process policy config loader host sandbox files runtimes contexts state running features".split()
# What is linked statically into the programs and plugins that use it.
KIT = {"base", "process"}
OBJECTS = {path.name.removesuffix(".so"): path for path in (PREFIX / "lib").rglob("*.so") if "python" not in path.parts}
COMMANDS = {"conform", "mcp", "serve"}  # these are the program, and the others are guests in one
once = test(users=[CALLER])


def may_include(file):
    top, folder = file.split("/")[:2]
    if top == "core" and folder in FLOORS:
        return set(FLOORS[: FLOORS.index(folder) + 1])
    if folder == "node":
        return {folder}
    if top == "core":
        return {folder, "base"}
    if top == "plugins":
        return {folder, "common"} | KIT
    if folder == "guest":
        return {folder} | KIT
    if folder == "client":
        return {folder, "guest"} | KIT
    if folder in ("linux", "stream"):
        return {folder, "common", "client", "guest"} | KIT
    return {folder, "common", "monitor", "linux", "stream", "client", "guest"} | KIT


@once
def arrows_point_one_way():
    assert len(INCLUDES) > 200
    pairs = [(file, name) for file, names in INCLUDES.items() for name in names if "/" in name]
    equal([(file, name) for file, name in pairs if name.split("/")[0] not in may_include(file)], [])


@once
def each_include_names_its_folder_and_each_folder_has_a_floor():
    """Otherwise an include could hide from the test above."""
    equal([(file, name) for file, names in INCLUDES.items() for name in names if name.count("/") != 1], [])
    folders = {file.split("/")[1] for file in INCLUDES if file.startswith("core/")}
    equal(folders - set(FLOORS), {"cli", "include", "node"})


def importers(pattern):
    """For each object, the functions of others that it calls and the pattern matches."""
    names = {name: symbols(path, "-Du") for name, path in OBJECTS.items()}
    found = {name: {each for each in calls if re.fullmatch(pattern, each)} for name, calls in names.items()}
    return {name: calls for name, calls in found.items() if calls}


@once
def each_file_opens_with_a_comment():
    equal([file for file in INCLUDES if not (SOURCE / file).read_text().startswith("/*")], [])


@once
def json_is_parsed_only_by_the_bounded_parsers():
    callers = [file for file in INCLUDES if "cJSON_Parse" in (SOURCE / file).read_text()]
    equal([file for file in callers if not file.startswith("core/base/json")], [])


@once
def only_commands_exit_print_or_change_the_process():
    found = importers(
        r"_?exit|abort|__assert_fail|(__)?v?printf(_chk)?|puts|perror|stdout|stderr|signal|sigaction|alarm|setitimer"
        r"|(set|put|unset|clear)env|setlocale|umask|setrlimit|wait|system|popen|atexit|dlclose"
    )
    assert COMMANDS <= set(found)
    # cordon_spawn() has these in its children.
    equal({name: calls for name, calls in found.items() if name not in COMMANDS}, {"libcordon": {"_exit", "sigaction"}})


@once
def no_call_keeps_state_in_libc():
    unsafe = r"strtok|(local|gm|asc|c)time|get(pw|gr)(nam|uid|gid|ent)|gethostby\w+[^r]|inet_ntoa|s?rand|(pts|tty)name"
    equal(importers(unsafe), {})


@once
def letter_case_does_not_follow_the_hosts_locale():
    """core/base/ascii.h has what to use."""
    equal(importers(r"strn?casecmp|strcasestr|to(lower|upper)|__ctype_to(lower|upper)_loc"), {})


@once
def all_globals_but_two_are_set_once_or_belong_to_a_thread():
    allowed = {"library", "curl", "once", "completed"}  # the last is the compiler's
    found = set()
    for name in set(OBJECTS) - COMMANDS:
        for line in host("objdump", "-t", OBJECTS[name]).splitlines():
            if re.search(r" \.(bss|data)\s+0*[1-9a-f]", line):
                found.add(line.split()[-1].split(".")[0])
    assert "library" in found
    equal({name for name in found if name[:1].isalpha()} - allowed, {"closed_on_fork", "admissions"})


@once
def only_those_two_have_a_handler_of_fork():
    """Nothing else can take a command's pipe from a child that the host forks. glibc hides this call from nm."""
    callers = [file for file in INCLUDES if "pthread_atfork" in (SOURCE / file).read_text()]
    equal(sorted(callers), ["core/process/close-on-fork.c", "core/sandbox/admission.c"])


@once
def the_saved_filter_is_what_the_build_makes():
    """Its first line names the libseccomp, since another knows other calls. `make saved-filter` renews it."""
    saved, made = (
        path.read_text() for path in (SOURCE / "backends/guest/filter.saved", BUILD / "backends/guest/filter.inc")
    )
    equal(re.findall(r"filter_\w+", saved), re.findall(r"filter_\w+", made))
    assert saved == made or saved.splitlines()[0] != made.splitlines()[0]


@once
def a_run_loads_no_heavy_library_and_nothing_names_the_build():
    heavy = set()
    for name, path in {**OBJECTS, "cordon": PREFIX / "bin/cordon"}.items():
        dynamic = host("readelf", "-d", path)
        equal((name, re.findall(r"R(?:UN)?PATH.*\[/.*", dynamic)), (name, []))
        needed = set(re.findall(r"NEEDED.*\[lib([\w-]+)", dynamic))
        heavy |= {name} if needed - {"c", "m", "dl", "pthread", "cjson", "cordon", "asan", "ubsan", "tsan"} else set()
    equal(
        heavy, {"archives", "images", "intercept", "intercept-http", "kubernetes", "search", "serve", "text-diff", "vm"}
    )


main()
