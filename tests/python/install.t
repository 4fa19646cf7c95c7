#!/usr/bin/python3
"""pip installs the package with its library and plugins, and mypy sees its types. No index is used.

`make check-pip` sets CORDON_FROM_SOURCE, and the install then builds a clone of the last commit, from its git URL.
"""
import os
import subprocess
import sys
import tarfile
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from tap import PREFIX, ROOT, SOURCE, USER, contains, equal, host, main, need, test, write

FROM_SOURCE = os.environ.get("CORDON_FROM_SOURCE")
OWN = [ROOT if os.geteuid() == 0 else USER]

TYPED = """import cordon, cordon.aio
async def use(box: cordon.aio.Sandbox) -> None:
    reveal_type((await box.run(["ls"], timeout=2)).exit_code)
    await box.run(["ls"], timeuot=2)
cordon.run(["ls"]).stdout + 1
"""


def pip(*arguments, check=True):
    argv = [sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-index", *map(str, arguments)]
    environment = dict(os.environ, PYTHONDONTWRITEBYTECODE="1", PIP_DISABLE_PIP_VERSION_CHECK="1")
    done = subprocess.run(argv, capture_output=True, text=True, env=environment)
    equal((done.returncode == 0, done.stderr if check and done.returncode else ""), (check, ""))
    return done.stderr


@test(users=OWN, seconds=900)
def pip_installs_the_library_the_plugins_the_command_and_the_types():
    need("mypy", "git")
    host(sys.executable, "-m", "venv", "--without-pip", "env")
    pip(*([f"git+file://{SOURCE}"] if FROM_SOURCE else [SOURCE, "--config-settings", f"prefix={PREFIX}"]))
    program = """import cordon
print(cordon.run_code("echo $((6 * 7))", "bash").stdout, end="")
print(*{line.split()[-1] for line in open("/proc/self/maps") if "cordon" in line.split("/env/")[-1]}, sep="\\n")"""
    answer, *loaded = host("env/bin/python", "-c", program).splitlines()
    equal((answer, {Path(path).name for path in loaded} >= {"libcordon.so.0", "namespace.so"}), ("42", True))
    assert all(path.startswith(os.path.abspath("env")) for path in loaded), loaded
    equal(host("env/bin/cordon", "run", "--", "echo", "hi"), "hi\n")
    (plugins,) = Path("env").glob("lib/*/site-packages/cordon/lib/cordon")
    equal(sorted(os.listdir(plugins)), sorted(os.listdir(PREFIX / "lib/cordon")))
    argv = ["mypy", "--strict", "--python-executable", "env/bin/python", write("use.py", TYPED)]
    told = subprocess.run(argv, capture_output=True, text=True).stdout
    contains(told, '3: note: Revealed type is "builtins.int"', "4: error: Unexpected keyword", "5: error", "2 errors")


@test(users=OWN)
def a_source_archive_that_cannot_be_built_says_what_it_needs():
    script = "import cordon_build; print(cordon_build.build_sdist('.'), end='')"
    name = host(sys.executable, "-B", "-c", script, env={"PYTHONPATH": SOURCE / "core/python"})
    with tarfile.open(name) as archive:
        members = {member.partition("/")[2] for member in archive.getnames()}
    assert {"PKG-INFO", "pyproject.toml", "configure.ac", "build-aux/relative-path", "conf/runtimes.json"} <= members
    host(sys.executable, "-m", "venv", "--without-pip", "env")
    os.environ["PATH"] = os.path.dirname(write("bin/autoreconf", "#!/bin/sh\nexit 1\n", 0o755)) + ":/usr/bin:/bin"
    contains(pip(name, check=False), "`autoreconf -if` failed", "apt-get install", "libcjson-dev")


main()
