#!/usr/bin/python3
"""A workspace's build caches: who gets one, who cannot reach it, and how it is bounded."""
import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import projects
from serving import Server
from tap import (
    CORDON,
    ROOT,
    USER,
    contains,
    cordon,
    data,
    equal,
    host,
    main,
    need,
    output,
    refused,
    sh,
    test,
    wait_until,
    write,
)

BACKENDS = ["namespace", "bwrap", "landlock"]
PLANT = "mkdir -p ~/.cache/pip && echo poison >~/.cache/pip/mark"
LOOK = "cat ~/.cache/pip/mark 2>/dev/null || echo clean"
ONLINE = ["--allow-host", "localhost:1"]  # nothing connects


def on(name):
    Path(name).mkdir(exist_ok=True)
    return ["--workspace", name]


def settings(**keys):
    return ["--config", write("~/settings.json", {"caches": keys})]


def caches():
    return {Path(each["workspace"]).name: each for each in data("ls")["caches"] if each["kind"] == "builds"}


def fill(kibibytes):
    return f"mkdir -p ~/.cache/pip && head -c {kibibytes}K /dev/urandom >~/.cache/pip/large"


@contextlib.contextmanager
def running(script, *flags):
    """A sandbox that has run the script, and stays open."""
    argv = [CORDON, "run", *flags, "--", "sh", "-c", f"{script}; echo ready; cat"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        equal(process.stdout.readline(), b"ready\n")
        yield process


@test(users=[USER], each=["npm", "cargo", "go", "pip", "uv", "maven"])
def a_second_build_downloads_nothing(tool):
    need({"maven": "mvn", "pip": "pip3", "uv": projects.CURRENT / "uv"}.get(tool, tool))
    if tool == "uv":
        os.environ["PATH"] = f"{projects.CURRENT}:{os.environ['PATH']}"
    server = projects.registry()
    first, second = getattr(projects, tool)(server, "project")
    output(first, *on("project"), *server.flags)
    if tool == "pip":
        (server.root / "simple/part/part-1.0-py3-none-any.whl").unlink()
    network = server.flags if tool == "pip" else []
    output(second, *on("project"), *network)
    output(second, *on("project"), *network, "--dry-run")
    assert sh(second, *on("project"), *network, "--cache", "none").returncode not in (0, 125)


@test(each=BACKENDS)
def a_poisoned_cache_reaches_no_other_workspace(backend):
    flags = ["--backend", backend]
    output(PLANT, *on("first"), *flags)
    equal(output(LOOK, *on("first"), *flags), "poison\n")
    for other in on("second"), on("first/inner"), [], ["--name", "job"], [*on("first"), *settings(tenant="other")]:
        equal(output(LOOK, *other, *flags), "clean\n")
    files = caches()["second"]["path"] + "/files"
    assert sh(f"ls {files} || echo poison >{files}/pip/mark", *on("first"), *flags).returncode not in (0, 125)


@test(each=BACKENDS)
def what_node_compiles_lasts_and_the_rest_of_tmp_does_not(backend):
    flags = [*on("project"), "--backend", backend]
    output("cd $TMPDIR && mkdir node-compile-cache && touch other node-compile-cache/code", *flags)
    equal(
        output("cd $TMPDIR && ls -d other node-compile-cache/* 2>/dev/null; true", *flags), "node-compile-cache/code\n"
    )


@test
def a_new_directory_at_the_same_path_starts_afresh():
    output(PLANT, *on("job"))
    shutil.rmtree("job")
    equal(output(LOOK, *on("job")), "clean\n")


@test(each=["--read", "--write", "--dry-run --read"])
def no_grant_shows_the_caches(grant):
    note = write("~/.cache/other/note", "the host's\n")
    builds = Path.home() / ".cache/cordon/builds"
    search = f"cat {note}; grep -rs poison {builds.parents[1]}; true"
    argv = [
        CORDON,
        "run",
        *grant.split(),
        builds.parents[1],
        *on("second"),
        "--",
        "sh",
        "-c",
        f"echo; read go; {search}",
    ]
    # The first sandbox starts before there is any cache.
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as early:
        early.stdout.readline()
        output(PLANT, *on("first"))
        equal(early.communicate("\n")[0], "the host's\n")
    contains(host("grep", "-r", "poison", builds), "poison")
    refused([grant.split()[-1], caches()["first"]["path"]], "is hidden")
    equal(output("grep -r poison .; cat .cache/other/note", "--in", builds.parents[1]), "the host's\n")


@test
def the_hosts_own_caches_stay_out_of_sight():
    mark = write("~/.cache/pip/mark", "the host's\n")
    equal(output(f"{LOOK}; {PLANT}", *on("project")), "clean\n")
    equal(Path(mark).read_text(), "the host's\n")


@test
def credentials_and_settings_do_not_last():
    files = ".cargo/config.toml .cargo/credentials.toml .cargo/bin/tool .npmrc .npm/_logs/log .m2/settings.xml "
    files += ".config/go/env go/bin/tool .config/pip/pip.conf .cache/huggingface/token .netrc"
    output(f"{PLANT}; cd; for f in {files}; do mkdir -p $(dirname $f) && echo x >$f || exit; done", *on("project"))
    equal(output(f"{LOOK}; cd; ls {files} 2>/dev/null; true", *on("project")), "poison\n")


@test
def these_runs_neither_change_nor_make_a_cache():
    ways = ["--dry-run"], ["--dry-run-overlay"], ["--review"], ["--cache", "none"], ["--disk", "8M"]
    for flags in *ways, ["--read", "project"], ["--home", "own"], ["--name", "job"]:
        output(PLANT, *on("project"), *flags)
        equal((flags, caches()), (flags, {}))
    output("mkdir -p ~/.cache/pip && echo real >~/.cache/pip/mark", *on("project"))
    for flags in ways:
        output(PLANT, *on("project"), *flags)
    equal(output(LOOK, *on("project")), "real\n")


@test(each=BACKENDS)
def the_home_has_only_what_tools_have_made(backend):
    flags = [*on("project"), "--backend", backend]
    write("project/saved/.m2/repository/part.pom", "")
    script = (
        "find ~ $TMPDIR -name '*cache*'; cd; mkdir .m2 .cache .cargo .npm go .cache/pip && cp -r $OLDPWD/saved/.m2 ~"
    )
    for _ in range(2):
        equal(output(script, *flags), "")
    output(PLANT, *flags)
    equal(output("cd; find . -mindepth 1; mkdir .m2", *flags), "./.cache\n./.cache/pip\n")


@test
def the_first_copy_keeps_modes_times_and_links():
    make = "mkdir -p ~/.cache/uv/part && cd ~/.cache/uv && echo text >part/file && ln part/file hard && ln -s part soft"
    look = "stat -c '%n %a %h %y' part part/file hard; readlink soft; cat soft/file"
    made = output(f"{make} && chmod 555 part part/file && touch -d 2020-01-02 part part/file && {look}", *on("project"))
    equal(output(f"cd ~/.cache/uv && {look}", *on("project")), made)


@test
def of_two_first_runs_one_whole_copy_stays():
    with running("mkdir -p ~/.cache/pip && touch ~/.cache/pip/late", *on("project")):
        output(PLANT, *on("project"))
    equal(output("cd -P ~/.cache/pip; ls -A . ..", *on("project")), ".:\nmark\n\n..:\npip\n")


@test(
    each=[f"{way} --backend {name}" for way in ("--dry-run", "--dry-run-overlay", "--review") for name in BACKENDS[:2]]
)
def a_dry_run_reads_the_cache_and_its_writes_are_dropped(way):
    output(f"{PLANT}; mkdir ~/.cache/pip/part; touch ~/.cache/pip/part/file", *on("project"))
    change = "cd ~/.cache/pip && echo more >>mark && rm -r part && mkdir part ../uv && touch new ../uv/new && cat mark"
    equal(output(change, *on("project"), *way.split()), "poison\nmore\n")
    equal(
        output(f"{LOOK}; cd ~/.cache; ls . pip/ pip/part", *on("project")),
        "poison\n.:\npip\n\npip/:\nmark\npart\n\npip/part:\nfile\n",
    )
    equal(output(LOOK, *on("other"), *way.split()), "clean\n")


@test
def a_private_workspace_leaves_nothing():
    output(PLANT)
    equal(cordon("run", "--lang", "bash", "-c", PLANT).returncode, 0)
    equal([path for path in Path.home().rglob("*") if not path.is_dir() and ".cache" in path.parts], [])


@test
def a_name_or_a_lasting_home_keeps_its_own():
    for flags in ["--name", "job"], ["--home", "own"]:
        output(PLANT, *on("project"), *flags)
        equal(output(f"{LOOK}; find ~ -type l", *on("project"), *flags), "poison\n")
    equal(output(LOOK, *on("project")), "clean\n")


@test
def the_disk_limit_bounds_what_would_be_cached():
    script = fill(4096)
    output(script, *on("project"))
    contains(sh(script, *on("project"), "--disk", "1M").stderr, "No space left")


@test(users=[USER])
def a_users_own_variable_or_grant_wins():
    need("go")
    equal(output("go env GOCACHE", *on("project"), "--env", "GOCACHE=/tmp/own"), "/tmp/own\n")
    write("own/mark", "the user's\n")
    equal(output(LOOK, *on("project"), "--read", "own=~/.cache/pip"), "the user's\n")
    output("true", *on("project"), "--write", "own=~/.cargo")
    output("true", *on("project"), "--write", "own=/tmp/node-compile-cache")
    equal(os.listdir("own"), ["mark"])


@test
def a_link_in_the_cache_leads_the_host_nowhere():
    victim = Path(write("victim/file", "kept")).parent
    output(f"{PLANT} && ln -s {victim} ~/.cache/pip/first && ln -s {victim} ~/.cache/go-build", *on("project"))
    output(
        f"cd -P ~/.cache/pip/.. && test ! -e go-build && ln -s {victim}/new uv && ln -s {victim} pip/to", *on("project")
    )
    output("mkdir ~/.cache/uv && touch ~/.cache/uv/file", *on("project"))
    equal(len(data("prune", "builds")["entries"]), 1)
    equal(os.listdir(victim), ["file"])


@test(each=BACKENDS)
def no_link_in_the_home_dangles(backend):
    output(PLANT, *on("project"), "--backend", backend)
    equal(output("find -L ~ -type l; cp -RL ~ $TMPDIR/copy", *on("project"), "--backend", backend), "")


@test(each=["chmod a-w pip", "rm -r pip && touch pip", "rm -r pip && ln -s gone pip"])
def a_place_that_one_run_spoils_fails_no_later_run(damage):
    output(f"{PLANT} && mkdir ~/.cache/uv && touch ~/.cache/uv/kept", *on("project"))
    output(f"cd -P ~/.cache/pip/.. && {damage}", *on("project"))
    equal(output(f"{PLANT} && {LOOK} && ls ~/.cache/uv/", *on("project")), "poison\nkept\n")


@test(users=[ROOT])
def root_keeps_a_cache_for_another_users_workspace():
    flags = on("project")
    shutil.chown("project", "nobody")
    output(PLANT, *flags)
    equal(output(LOOK, *flags), "poison\n")


@test(users=[ROOT])
def root_keeps_nothing_in_another_users_home():
    shutil.chown(Path.home(), "nobody")
    output(PLANT, *on("project"))
    equal(output(LOOK, *on("project")), "clean\n")
    assert not (Path.home() / ".cache").exists()


@test(users=[ROOT])
def a_cache_that_root_cannot_map_is_left_out():
    Path("memory").mkdir()
    os.environ["XDG_CACHE_HOME"] = str(Path("memory").absolute())
    run = f"{CORDON} run --workspace {on('project')[1]} -- sh -c"
    script = f"mount -t ramfs none memory && {run} '{PLANT}' && {run} '{LOOK}'"
    equal(host("unshare", "--mount", "sh", "-c", script), "clean\n")


@test(users=[ROOT], each=["ro", "noexec", "size=1M", "nr_inodes=100"])
def a_file_system_that_would_fail_a_build_is_left_out(option):
    Path("memory").mkdir()
    os.environ["XDG_CACHE_HOME"] = str(Path("memory").absolute())
    run = f"{CORDON} run --workspace {on('project')[1]} -- sh -c"
    build = f"{LOOK}; {fill(2048)} && cd ~/.cache/pip && touch $(seq 200)"
    build += " && cp /bin/true . && ./true"
    script = f"mount -t tmpfs -o size=1G,nr_inodes=99999 none memory && {run} '{PLANT}' && {run} '{LOOK}'"
    script += f" && mount -o remount,{option} memory && {run} '{build}'"
    equal(host("unshare", "--mount", "sh", "-c", script), "poison\nclean\n")


@test
def a_run_works_with_no_place_for_a_cache():
    os.environ["XDG_CACHE_HOME"] = write("file", "")
    equal(output(f"{PLANT}; {LOOK}", *on("project")), "poison\n")


@test(users=[USER])
def the_clients_of_a_server_share_no_cache_with_its_operator():
    with Server(*on("project")) as server:
        first = server.create()
        first.sh(PLANT)
        first.kill()
        wait_until(lambda: server.create().sh(LOOK) == "poison\n")
    equal(output(LOOK, *on("project")), "clean\n")


@test
def caches_are_listed_and_pruned_but_not_while_in_use():
    output(fill(2048) + "; chmod -R a-w ~/.cache/pip/", *on("idle"))
    with running(PLANT, *on("busy")):
        equal({name: each["in_use"] for name, each in caches().items()}, {"idle": False, "busy": True})
        assert 2 << 20 < caches()["idle"]["size"] < 3 << 20
        contains(cordon("ls").stdout, "Caches:", "in use", f"{Path.cwd()}/idle")
        equal(data("prune", "--unused-for", "1h")["entries"], [])
        equal([each["kind"] for each in data("prune")["entries"]], ["builds"])
        equal(list(caches()), ["busy"])
    equal(json.loads(Path(caches()["busy"]["path"], "key").read_text())["format"], 1)


@test
def the_longest_unused_go_first():
    bound = settings(max_size="5M")
    for name in "first", "second":
        output(fill(2048), *on(name), *bound)
    output("true", *on("first"), *bound)
    output(fill(2048), *on("third"), *bound)
    equal(set(caches()), {"first", "third"})
    output(fill(6144), *on("huge"), *bound)
    equal(set(caches()), {"first", "third"})


@test
def those_of_a_workspace_that_has_gone_or_of_a_month_ago_are_removed():
    for name in "gone", "old", "kept":
        output(PLANT, *on(name))
    shutil.rmtree("gone")
    os.utime(caches()["old"]["path"], (1, 1))
    # On a busy machine, one close has no time for both.
    wait_until(lambda: output(fill(2048), *on("kept")) == "" and list(caches()) == ["kept"])


@test(users=[USER])
def a_removal_that_takes_long_is_shared_among_later_runs():
    for name in "gone", "kept":
        output(PLANT, *on(name))
    entry = Path(caches()["gone"]["path"])
    shutil.rmtree("gone")
    for number in range(4000):
        write(entry / f"files/pip/{number}", "")
    (entry.parents[1] / "tidied").unlink()
    # A slow disk: each removal takes at least a millisecond.
    need("strace")
    slowly = ["strace", "-o", os.devnull, "-e", "trace=unlinkat", "-e", "inject=unlinkat:delay_exit=1000"]
    host(*slowly, CORDON, "run", *on("kept"), "--", "true")
    assert 0 < len(os.listdir(entry / "files/pip")) < 4000
    equal(list(caches()), ["kept"])
    wait_until(lambda: output(LOOK, *on("kept")) == "poison\n" and not entry.exists())


@test(users=[USER])
def a_closed_directory_hides_nothing_from_the_bound():
    output(PLANT, *on("project"))
    output(fill(2048) + "; chmod 0 ~/.cache/pip/", *on("project"), *settings(max_size="1M"))
    equal(caches(), {})


@test
def what_a_run_adds_after_a_measure_is_counted_later():
    def age(path, seconds):
        then = os.stat(path).st_mtime - seconds
        os.utime(path, (then, then))

    output(PLANT, *on("project"))
    with running("cd ~/.cache/pip && touch $(seq 300)", *on("project")):
        (entry,) = Path.home().glob(".cache/cordon/builds/*")
        age(entry, 60)
        assert caches()["project"]["size"] < 1 << 20
        write(entry / "files/pip/large", os.urandom(2 << 20))
    for path in entry, entry / "key.size":
        age(path, 3600)
    assert caches()["project"]["size"] > 2 << 20


@test
def a_cache_that_is_too_large_takes_no_new_sandbox():
    flags = [*on("project"), *settings(max_size="1M")]
    with running("true", *flags):
        output(f"{PLANT}; {fill(2048)}", *flags)
        equal(output(LOOK, *on("project")), "poison\n")
        equal(output(LOOK, *flags), "clean\n")
    equal(caches(), {})


@test
def a_cache_survives_a_kill_and_runs_at_once():
    flags = on("project")
    output("mkdir -p ~/.cache/uv ~/.cache/pip && touch ~/.cache/uv/0 ~/.cache/pip/other", *flags)
    runs = [subprocess.Popen([CORDON, "run", *flags, "--", "sh", "-c", f"touch ~/.cache/uv/{n}"]) for n in range(8)]
    equal([run.wait() for run in runs], [0] * 8)
    with running(PLANT, *flags) as process:
        process.kill()
    equal(output(f"{LOOK}; ls ~/.cache/uv/ | wc -l", *flags), "poison\n8\n")


@test(users=[USER])
def sandboxes_share_cargos_lock():
    for name in "project", "other":
        output("mkdir -p ~/.cargo/registry/index", *on(name), *ONLINE)
    with running("exec 9>~/.cargo/.package-cache; flock 9", *on("project")):
        equal(sh("flock -n ~/.cargo/.package-cache true", *on("project")).returncode, 1)
        output("flock -n ~/.cargo/.package-cache true", *on("other"))


main()
