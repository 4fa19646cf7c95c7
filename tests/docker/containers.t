#!/usr/bin/python3
"""What a container is given, what it is not, and that it goes away."""
import io
import json
import os
import re
import socket
import subprocess
import sys
import tarfile
import threading
import time
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import debian
import engine
from file_suite import Files
from tap import CORDON, PREFIX, ROOT, USER, build, contains, equal, host, main, need, output, refused, result, test
from tap import wait_until, write

docker = engine.start(engine.Docker)
ROUTES = ["guest", "api"]
CONTROL = build("tests/linux/control.c", "control")


@test(users=[ROOT], each=ROUTES)
def the_container_is_hardened_and_goes_with_the_sandbox(route):
    with Files(*docker().flags(route, runtime="other"), "--memory", "64M", "--pids", "50", "--cpus", "64") as files:
        (container,) = docker().containers()
        settings = docker().inspect(container)["HostConfig"]
        wanted = {"Runtime": "other", "Memory": 64 << 20, "MemorySwap": 64 << 20, "Privileged": False}
        equal({key: settings[key] for key in wanted}, wanted)
        contains(files.sh("cat /proc/self/status"), "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2")
        equal(files.sh("id -u; whoami; cat /etc/image-note; ls /sys/class/net"), "65532\nuser\nfrom the image\nlo\n")
        equal(files.sh("for f in /open/a /etc/a /etc/passwd /tmp/a; do touch $f && echo $f; done"), "/tmp/a\n")
        equal(files.sh("kill -KILL 1 -1 2>/dev/null; true"), "")
        equal(files.sh("echo still here"), "still here\n")
    wait_until(lambda: not docker().containers())
    equal(json.loads(docker().call("GET", "/volumes"))["Volumes"] or [], [])


@test(users=[USER], each=ROUTES)
def an_image_brings_its_variables_but_no_entrypoint_or_volume(route):
    changes = ["ENV+A=b+HOME=/nowhere", "ENTRYPOINT+false", "VOLUME+/data", "USER+5"]
    docker().load("localhost/particular:1", engine.busybox_tree(), "".join("&changes=" + each for each in changes))
    script = "echo $A $HOME; head -c 3000000 /dev/zero >/data/big || echo full; ls /data"
    done = result(script, *docker().flags(route), "--image", "localhost/particular:1", "--disk", "8M")
    equal(done["stdout"], "b /home/user\nfull\nbig\n")
    assert {"image", "disk"} <= set(done["enforced"])


@test(users=[ROOT, USER])
def a_workspace_has_a_cache_of_its_own():
    for name in "first", "second":
        os.mkdir(name)
    output("mkdir -p ~/.cache/pip; echo kept >~/.cache/pip/mark", *docker().flags("guest"), "--workspace", "first")
    look = "ls ~/.cache/pip/ 2>/dev/null; true"
    found = [output(look, *docker().flags("guest"), "--workspace", name) for name in ("first", "second")]
    equal(found, ["mark\n", ""])


def image_with_homes():
    tree = io.BytesIO(engine.busybox_tree())
    with tarfile.open(fileobj=tree, mode="a") as archive:
        for name in "home/user/tools/note", "root/note":
            archive.add(write("note", "image\n"), name)
    docker().load("localhost/homes:1", tree.getvalue())
    return ["--image", "localhost/homes:1"]


@test(users=[ROOT], each=ROUTES)
def a_home_keeps_what_the_image_put_there(route):
    flags = [*docker().flags(route), *image_with_homes()]
    script = "echo more >>~/tools/note; cat ~/tools/note"
    equal([output(script, *flags) for _ in range(2)], ["image\nmore\n"] * 2)
    equal([output(script, "--name", "kept", *flags) for _ in range(2)], ["image\nmore\n", "image\nmore\nmore\n"])
    equal(output("cat ~/note", "--user", "root", *flags), "image\n")
    wait_until(lambda: not docker().containers())


@test(users=[ROOT])
def root_unpacks_an_archive_of_another_owner():
    script = "mkdir d; echo a >d/f; chown 7:7 d/f && cp -a /etc/image-note d && ls d"
    equal(output(script, "--user", "root", *docker().flags("guest")), "f\nimage-note\n")


@test(users=[USER], each=ROUTES)
def the_container_of_a_killed_owner_goes(route):
    argv = [CORDON, "run", *docker().flags(route), "--", "sh", "-c", "echo up; sleep 100"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as owner:
        equal(owner.stdout.readline(), b"up\n")
        assert docker().containers()
        owner.kill()
    wait_until(lambda: not docker().containers())


@test(users=[USER])
def a_later_run_removes_only_orphans_of_this_machine():
    with Files(*docker().flags()):
        machine = docker().containers()[0]["Labels"]["cordon.machine.v1"]
    with subprocess.Popen(["true"]) as ended:
        pass
    owners = {
        "cordon-orphan": (machine, ended.pid),
        "cordon-owned": (machine, os.getpid()),
        "cordon-elsewhere": ("another machine", ended.pid),
        "committed": (machine, ended.pid),
    }
    for name, (where, pid) in owners.items():
        labels = {"cordon.machine.v1": where, "cordon.owner.v1": str(pid)}
        body = json.dumps({"Image": engine.IMAGE, "Cmd": ["true"], "Labels": labels})
        docker().call("POST", f"/containers/create?name={name}", body, Content_Type="application/json")
    output("true", *docker().flags())
    left = {container["Names"][0][1:] for container in docker().containers()} & set(owners)
    for name in left:
        docker().call("DELETE", f"/containers/{name}")
    equal(left, set(owners) - {"cordon-orphan"})


@test(users=[USER], each=ROUTES)
def files_that_fill_the_memory_end_as_out_of_memory(route):
    done = result("exec head -c 100000000 /dev/zero >big", *docker().flags(route), "--memory", "24M", "--disk", "200M")
    equal(done["outcome"], "out_of_memory")


def relay_with_warning(name, warning):
    """The real engine, as it answers on cgroup v1 without swap accounting, which Debian and Ubuntu long left off."""

    def carry(source, target):
        while data := source.recv(65536):
            data = data.replace(b'"SwapLimit":true', b'"SwapLimit":null').replace(b'pVersion":"2"', b'pVersion":"1"')
            if created := re.search(rb'\r\n\r\n\{"Id":("\w+"),"Warnings"', data):
                body = b'{"Id":%s,"Warnings":["%s"]}' % (created[1], warning.encode())
                data = b"HTTP/1.1 201 Created\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)

    def serve():
        while client := listener.accept()[0]:
            real = socket.socket(socket.AF_UNIX)
            real.connect(str(docker().socket))
            for ends in (client, real), (real, client):
                threading.Thread(target=carry, args=ends, daemon=True).start()

    listener = socket.create_server(name, family=socket.AF_UNIX)
    threading.Thread(target=serve, daemon=True).start()
    return docker().flags("api", host=f"unix://{os.path.abspath(name)}")


@test(users=[USER])
def only_a_warning_that_drops_the_memory_limit_refuses_it():
    lacks = "Your kernel does not support %s capabilities or the cgroup is not mounted. %s."
    kept = relay_with_warning("a", lacks % ("swap limit", "Memory limited without swap"))
    contains(result("true", *kept, "--memory", "64M").get("enforced", []), "memory")
    for name, lost in ("b", "memory limit"), ("c", "memory swappiness"):
        refused([*relay_with_warning(name, lacks % (lost, "Limitation discarded")), "--memory", "64M"], "'memory'")


@test(users=[USER])
def a_timeout_through_the_api_ends_descendants_even_at_the_process_limit():
    script = "setsid sleep 100 & (while :; do sleep 100 & done) 2>/dev/null; echo full; exec sleep 100"
    done = result(script, *docker().flags("api"), "--pids", "20", "--timeout", "1")
    equal((done["outcome"], done["stdout"]), ("timeout", "full\n"))
    equal({denial["target"] for denial in done["denied"]}, {"pids", "timeout"})


@test(users=[USER])
def a_slow_reader_loses_nothing_through_the_api():
    argv = [CORDON, "run", *docker().flags("api"), "--", "head", "-c", "1300000", "/dev/zero"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as child:
        first = os.read(child.stdout.fileno(), 1)
        host("sleep", "2.5")
        equal(len(first + child.stdout.read()), 1300000)
    equal(child.returncode, 0)


@test(each=ROUTES)
def a_named_sandbox_keeps_its_files(route):
    flags = [*docker().flags(route), "--name", "kept"]
    output("echo a >note; echo b >~/note", *flags)
    equal(output("cat note ~/note", *flags), "a\nb\n")


@test(users=[USER])
def the_api_route_refuses_what_it_cannot_enforce():
    for flags in ["--workspace", "."], ["--read", "."]:
        refused([*docker().flags("api"), *flags], "'host_paths'", "through the Engine API alone", "--in and --out")


@test
def guards_hold_at_both_names_of_the_workspace():
    need("git")
    host("git", "init", "-q", "project")
    write("project/.env", "private")
    script = """exec 2>/dev/null; for top in /workspace "$PWD"; do
        cat $top/.env; mv $top/.git $top/moved; touch $top/.git/hooks/x || echo kept; echo x >>$top/free; done
        cat free; cp /bin/busybox id; chmod u+s id"""
    done = result(script, *docker().flags(), "--workspace", "project", "--hide", "project/.env")
    equal(done["stdout"], "kept\nkept\nx\nx\n")
    equal(bool(os.stat("project/id").st_mode & 0o4000), os.geteuid() != 0)


@test(users=[USER])
def guards_hide_credentials_hold_changes_and_outlast_another_sandbox():
    need("git")
    host("git", "init", "-q")
    host("git", "remote", "add", "origin", "https://ann:TOKEN@example.test/a")
    script = "echo up; read line; grep url .git/config; echo x >.envrc"
    argv = [CORDON, "run", *docker().flags(), "--workspace", ".", "sh", "-c", script]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        equal(child.stdout.readline(), "up\n")
        equal(result("true", "--backend", "namespace", "--workspace", ".")["exit_code"], 0)
        equal(child.communicate("\n", timeout=30)[0], "\turl = https://example.test/a\n")
    equal((child.returncode, os.path.exists(".envrc")), (0, False))


@test(users=[USER])
def the_run_ends_when_the_host_replaces_a_guarded_file():
    need("git")
    host("git", "init", "-q")
    argv = [CORDON, "run", *docker().flags(), "--workspace", ".", "sh", "-c", "echo up; sleep 60"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        equal(child.stdout.readline(), "up\n")
        host("git", "config", "a.b", "c")
        equal(child.wait(30), 125)
        contains(child.stderr.read(), ".git/config")


@test(users=[ROOT])
def root_acts_as_the_owner_of_the_workspace():
    os.chown(".", 1234, 1235)
    equal(output("touch made; whoami", *docker().flags(), "--workspace", "."), "user\n")
    equal((os.stat("made").st_uid, os.stat("made").st_gid), (1234, 1235))


@test(users=[USER])
def an_ordinary_user_does_not_get_root_over_host_files():
    refused([*docker().flags(), "--user", "root", "--workspace", "."], "'user'")


@test(users=[ROOT])
def a_mount_beneath_a_read_only_grant_is_read_only():
    inner = Path(write(docker().directory / "granted/inner/note", "")).parent
    host("mount", "-t", "tmpfs", "none", inner)
    script = f"touch {inner}/new && echo wrote || echo refused"
    equal(output(script, *docker().flags(), "--read", inner.parent), "refused\n")
    equal(output(script, *docker().flags(), "--write", inner.parent), "wrote\n")


@test(users=[USER])
def a_grant_shows_neither_the_engine_nor_other_sandboxes():
    os.symlink(docker().socket, "link")
    script = f"[ -S {docker().socket} ] && echo engine; ls $1/cordon-*/ | wc -l".replace("$1", os.environ["TMPDIR"])
    flags = docker().flags(host=f"unix://{os.getcwd()}/link")
    equal(output(script, *flags, "--read", docker().directory, "--read", os.environ["TMPDIR"]), "0\n")
    contains(output(script, *flags, "--read", docker().socket), "engine")


@test(users=[ROOT])
def an_engine_that_cannot_see_our_files_gets_the_api_route():
    os.mkdir("private")
    flags = docker().flags()
    inside = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none private; TMPDIR=$PWD/private "$@" 2>&1; :', "-"]
    equal(host(*inside, CORDON, "run", *flags, "--", "echo", "ran"), "ran\n")
    contains(host(*inside, CORDON, "run", *flags, "--read", ".", "--", "true"), "does not see this machine's files")


@test(users=[USER])
def inside_a_default_container_landlock_works():
    need("docker")
    shown = [path for path in (PREFIX, "/lib", "/lib64", "/usr/lib") if os.path.exists(path)]
    mounts = [f"--volume={path}:{path}:ro" for path in shown]
    run = f"{CORDON} run --backend landlock --json -- sh -c 'echo ran; cat /open/note'"
    argv = ["docker", "-H", docker().host, "run", "--rm", "--network=none", "-e", "DOCKER_HOST=unix:///no-engine"]
    done = json.loads(host(*argv, *mounts, engine.IMAGE, "sh", "-c", f"echo private >/open/note; {run}; true"))
    equal((done.get("backend"), done.get("stdout")), ("landlock", "ran\n"))


@test(users=[USER], each=ROUTES)
def a_dry_run_works_on_a_copy(route):
    for name in "old", "secret", "a/kept":
        write(f"project/{name}", name)
    flags = [*docker().flags(route), "--workspace", "project", "--hide", "project/secret", "--dry-run", "--out", "out"]
    done = result("cat secret a/kept; mv old new; : >>a/kept", *flags)
    changes = [(each["path"], each["change"]) for each in done["changes"]]
    equal((done["stdout"], changes), ("a/kept", [("new", "added"), ("old", "deleted")]))
    equal((sorted(os.listdir("project")), os.listdir("out")), (["a", "old", "secret"], ["new"]))


@test(each=ROUTES)
def a_container_pauses_resumes_and_measures(route):
    config = docker().settings(route)
    with subprocess.Popen([CONTROL, json.dumps(config)], stdin=-1, stdout=-1, text=True) as driver:

        def ask(line):
            print(line, file=driver.stdin, flush=True)
            return driver.stdout.readline().strip()

        def cpu_ms():
            return json.loads(ask("usage"))["cpu_ms"]

        ask("start 20000 0 while :; do :; done")
        # The start returns at once, and opening the sandbox may already have used some time.
        wait_until(lambda: json.loads(ask("usage"))["processes"])
        equal(ask("pause"), "{}")
        paused = cpu_ms()
        time.sleep(0.2)
        equal(cpu_ms(), paused)
        equal(ask("resume"), "{}")
        wait_until(lambda: cpu_ms() > paused)


@test(users=[ROOT], each=ROUTES)
def root_installs_a_package_for_that_sandbox_alone(route):
    need("apt-get", "dpkg-deb")
    debian.make_root("/repository")
    debian.make_repository("chown 42:42 /etc/closed")
    os.rename("repository", "root/repository")
    write("root/etc/apt/sources.list", "deb [trusted=yes] copy:/repository ./\n")
    os.makedirs("root/var/cache/apt/archives/partial", 0o700)
    os.chown("root/var/cache/apt/archives/partial", 42, 0)
    tree = io.BytesIO(engine.busybox_tree())
    with tarfile.open(fileobj=tree, mode="a") as archive:
        present = set(archive.getnames())
        for path in sorted(Path("root").rglob("*")):
            name = str(path.relative_to("root"))
            if name not in present:
                archive.add(path, name, recursive=False)
    docker().load("localhost/apt:1", tree.getvalue())
    flags = *docker().flags(route), "--image", "localhost/apt:1", "--user", "root"
    script = "export PATH=/usr/bin:/bin:/sbin; apt-get update >&2 && apt-get install -y sample >&2 && sample"
    if route == "guest":
        limited = result(script, *flags)
        assert limited["exit_code"] and "disk" in limited["enforced"], limited
        contains(str(limited["denied"]), "--disk 0")
        flags += "--disk", "0"
    equal(output(script, *flags), "installed\n")
    equal(result("sample", *flags)["exit_code"], 127)
    wait_until(lambda: not docker().containers())


@test(users=[USER])
def a_grant_is_placed_and_a_home_lasts_or_is_refused():
    write("data/note", "granted\n")
    flags = *docker().flags("guest"), "--read", "data=/data", "--home", "mine"
    output("cat /data/note >~/copy", *flags)
    equal(output("cat ~/copy", *flags), "granted\n")
    refused([*docker().flags("api"), "--home", "mine"], "lasting home")


@test(users=[USER], each=ROUTES)
def the_stack_is_limited(route):
    equal(output("ulimit -s", *docker().flags(route), "--stack", "1M"), "1024\n")


@test(users=[USER])
def usage_counts_children_that_nobody_waits_for():
    source = """#include <signal.h>
    #include <time.h>
    #include <unistd.h>
    #include <sys/wait.h>
    int main(void) {
        signal(SIGCHLD, SIG_IGN);
        if (fork() == 0) while (clock() < CLOCKS_PER_SEC / 5) continue;
        wait(0);
    }"""
    os.mkdir("project")
    host("cc", "-static", "-o", "project/burn", write("burn.c", source))
    flags = *docker().flags("guest"), "--workspace", "project"
    assert 200 <= result("./burn", *flags)["usage"]["cpu_ms"] < 300
    assert result("sleep 0.1", *flags)["usage"]["cpu_ms"] < 30


main()
