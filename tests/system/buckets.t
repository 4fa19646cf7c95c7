#!/usr/bin/python3
"""--bucket against MinIO, mounted and copied, as root and as an ordinary user. Each test has a network of its own."""
import contextlib
import json
import os
import random
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import machine
from node_package import NODES, PROJECT, install, run_node, show
from tap import CACHE, CORDON, PREFIX, ROOT, TOP, become_user, contains, cordon, equal, host, main, need, output
from tap import refused, result, sh, test, wait_until, write

install()
if (CACHE / "buckets").exists():
    show(CACHE / "buckets", TOP / "programs")
KEY, SECRET, ENDPOINT = "the-key", "the-secret-7Qx2LmN8", "http://127.0.0.1:9000"
KEPT = Path("~/.local/state/cordon/buckets")
# An ordinary user gets a copy unless /dev/fuse is open to all.
CASES = ["mount as root", "copy as root", "mount as user", "copy as user"]
cases = test(each=CASES, users=[ROOT])
RW = "--config", "../home/rw.json"


def rclone(*words, **options):
    flags = "--config", os.devnull, "--s3-provider", "Other", "--s3-env-auth", "--s3-endpoint", ENDPOINT
    return host("rclone", *flags, *words, **options)


def put(name, text):
    rclone("rcat", f":s3:store/{name}", input=text)


def files_in(top):
    return {str(path.relative_to(top)): path.read_text() for path in Path(top).rglob("*") if path.is_file()}


def objects(prefix="work"):
    shutil.rmtree("seen", ignore_errors=True)
    rclone("copy", f":s3:store/{prefix}", "seen")
    return files_in("seen")


def start_minio():
    environment = dict(os.environ, MINIO_ROOT_USER=KEY, MINIO_ROOT_PASSWORD=SECRET, MINIO_UPDATE="off")
    argv = "minio", "server", "--quiet", "--address", "127.0.0.1:9000", os.path.expanduser("~/minio")
    server = subprocess.Popen(argv, env={**environment, "MINIO_BROWSER": "off"}, stdout=subprocess.DEVNULL)
    wait_until(lambda: not subprocess.call(["curl", "-sf", f"{ENDPOINT}/minio/health/cluster"]), 60)
    return server


def prepare(case):
    need(TOP / "programs/bin/minio", "fusermount3")
    machine.enter_own_network()
    machine._unshare(machine.CLONE_NEWNS)
    host("mount", "--make-rprivate", "/")
    place = Path("~/dev").expanduser()
    place.mkdir()
    host("mount", "-t", "tmpfs", "none", place)
    # It is a device only where the case is to mount.
    os.mknod(place / "fuse", stat.S_IFCHR if "mount" in case else stat.S_IFREG, os.stat("/dev/fuse").st_rdev)
    (place / "fuse").chmod(0o600 if case == "copy as user" else 0o666)
    host("mount", "--bind", place / "fuse", "/dev/fuse")
    if "user" in case:
        for path in ".", "..", os.environ["HOME"], os.environ["TMPDIR"]:
            os.chown(path, machine.NOBODY, machine.NOBODY)
        become_user()
    os.environ["PATH"] += f":{TOP}/programs/bin"
    os.environ.update(AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET, AWS_ENDPOINT_URL=ENDPOINT)
    if "mount" in case:
        write("~/rw.json", {"buckets": {"url": "s3://store/work=/data:rw", "way": "mount"}})
    else:
        write("~/rw.json", {"buckets": "s3://store/work=/data:rw"})
    server = start_minio()
    rclone("mkdir", ":s3:store")
    put("work/old.txt", "old\n")
    put("private.txt", "beside\n")
    return server


def leftovers():
    mounts = [line for line in open("/proc/self/mounts") if "cordon/buckets" in line]
    return mounts + list(KEPT.expanduser().glob("*"))


def kept_texts():
    return [path.read_text() for path in KEPT.expanduser().rglob("new.txt")]


@contextlib.contextmanager
def paused_run(script):
    """The script runs once the block has ended."""
    argv = CORDON, "run", *RW, "--", "sh", "-c", f"ls /data >/dev/null; echo ready; read _; {script}"
    process = subprocess.Popen(argv, stdin=-1, stdout=-1, stderr=-1, text=True)
    equal(process.stdout.readline(), "ready\n")
    yield process
    process.stdin.write("\n")
    process.stdin.flush()


@cases
def a_prefix_is_shown_read_only_and_the_keys_stay_outside(case):
    prepare(case)
    script = "cat /data/*; stat -fc %T /data; touch /data/x; ls /data/..; env; cat /proc/*/environ /proc/*/cmdline"
    done = sh(f"{script} /proc/mounts", "--bucket", "s3://store/work/=/data")
    equal((done.stdout.split()[0], "fuse" in done.stdout.split()[1]), ("old", "mount" in case))
    contains(done.stderr, "Read-only")
    assert SECRET not in done.stdout and "private.txt" not in done.stdout
    assert "old" not in sh("ls /data", "--bucket", "s3://store/private.txt=/data").stdout
    assert "work" not in sh("ls /data", "--bucket", "s3://store/private.txt=/data").stdout
    equal((objects(), leftovers()), ({"old.txt": "old\n"}, []))


@cases
def ordinary_work_leaves_the_bucket_as_it_would_a_directory(case):
    prepare(case)
    chance = random.Random(21)
    names = ["old.txt", "a b", "é", "deep/er/c", "-d", "e*[", "#f"]
    steps = ["mkdir -p deep/er", "touch empty", "seq 500000 >large"]
    for number in range(60):
        one, other = (f"'./{name}'" for name in chance.sample(names, 2))
        choices = f"echo {number} >{one}", f"echo {number} >>{one}", f"mv {one} {other}", f"rm {one}"
        steps.append(chance.choice([*choices, f"echo {number} >tmp && mv tmp {one}", f"cp {one} {other}"]))
    script = "exec 2>/dev/null; " + "; ".join(steps) + "; true"
    write("local/old.txt", "old\n")
    host("sh", "-c", script, cwd="local")
    wanted = files_in("local")
    with paused_run(f"cd /data; {script}") as process:
        put("work/theirs", "another's\n")
    equal((process.wait(), process.stderr.read()), (0, ""))
    equal(objects().items() ^ wanted.items(), {("theirs", "another's\n")})
    output("cd /data; echo 1 >'new\nline'; exec 3>open; echo late >&3; sleep 9 >&- 2>&- &", *RW)
    output("cd /data; touch '␊' ' a ' \"$(printf 'x\\377')\"; mkdir d; touch d/f", *RW)
    output("cd /data; rm -r d; echo file >d", *RW)
    output("cd /data; echo 2 | tee -a new*line; touch 'a b\nd'", *RW)
    equal(objects()["new\nline"], "1\n2\n")
    equal(output("cat /data/new*line /data/open /data/d; rm -r /data/*", *RW), "1\n2\nlate\nfile\n")
    equal((objects(""), leftovers()), ({"private.txt": "beside\n"}, []))


@cases
def a_failed_upload_is_an_error_that_loses_no_file(case):
    server = prepare(case)
    with paused_run("echo new >/data/new.txt && echo done") as process:
        server.kill()
        server.wait()
    equal((process.wait(), process.stdout.read()), (125, "done\n"))
    contains(process.stderr.read(), "s3://store/work", "kept in", "refused")
    equal(kept_texts(), ["new\n"])


@cases
def a_wrong_key_or_bucket_is_refused_before_anything_runs(case):
    prepare(case)
    refused(["--bucket", "s3://absent=/data:rw"], "s3://absent", "not found")
    entry = {"url": "s3://store", "at": "/data", "access_key_id": KEY, "secret_access_key": "wrong-secret"}
    flags = "--config", write("~/c.json", {"buckets": [entry]})
    refused(flags, "s3://store", "SignatureDoesNotMatch")
    assert "wrong-secret" not in cordon("config", *flags).stdout
    equal(leftovers(), [])


def descendants(pid, name):
    children = [
        int(each) for task in Path(f"/proc/{pid}/task").iterdir() for each in (task / "children").read_text().split()
    ]
    own = [child for child in children if Path(f"/proc/{child}/comm").read_text() == f"{name}\n"]
    return own or [found for child in children for found in descendants(child, name)]


@cases
def a_killed_rclone_is_an_error_that_loses_no_file(case):
    server = prepare(case)
    with paused_run("exec 3>/data/new.txt; echo new >&3; echo written; read _") as process:
        pass
    equal(process.stdout.readline(), "written\n")
    server.send_signal(signal.SIGSTOP)
    process.stdin.write("\n")
    process.stdin.flush()
    while process.poll() is None:
        with contextlib.suppress(OSError):
            for pid in descendants(process.pid, "rclone"):
                os.kill(pid, signal.SIGKILL)
    equal((process.returncode, kept_texts()[:1]), (125, ["new\n"]))
    contains(process.stderr.read(), "kept in", "ended")
    equal(len(leftovers()), 1)


@test(each=["mount as root", "mount as user"], users=[ROOT])
def a_mount_that_ends_fails_the_run_and_deletes_nothing(case):
    prepare(case)
    with paused_run("echo new >/data/new.txt; echo written; read _; cat /data/old.txt; true") as process:
        pass
    equal(process.stdout.readline(), "written\n")
    os.kill(*descendants(process.pid, "rclone"), signal.SIGKILL)
    contains(process.communicate("\n")[1], "rclone ended")
    equal((process.returncode, objects(), len(leftovers())), (125, {"old.txt": "old\n", "new.txt": "new\n"}, 1))


@test(each=["mount as root", "mount as user"], users=[ROOT])
def by_default_only_a_small_writable_bucket_is_copied(case):
    prepare(case)
    flags = "--bucket", "s3://store/work=/data:rw"
    assert "overlay" not in output("stat -fc %T /data", *flags)
    put("work/large", "x" * (65 << 20))
    script = "stat -fc %T /data; tail -c 2 /data/large >/data/end; rm /data/large"
    contains(output(script, *flags), "overlay")
    equal((objects(), leftovers()), ({"old.txt": "old\n", "end": "xx"}, []))


@cases
def a_killed_cordon_leaves_the_writes_and_no_mount(case):
    prepare(case)
    with paused_run("exec 3>/data/new.txt; echo new >&3; echo written; sleep 99") as process:
        pass
    equal(process.stdout.readline(), "written\n")
    process.kill()
    wait_until(lambda: len(leftovers()) == 1)
    equal(kept_texts(), ["new\n"])


@test(each=["mount as root", "copy as user"], users=[ROOT])
def a_link_is_never_followed_and_fails_the_run(case):
    prepare(case)
    found = result(f"ln -s {write('~/private', 'mine')} /data/link; echo new >/data/new.txt", *RW)
    contains(json.dumps(found), "'link' is a link")
    equal(objects(), {"old.txt": "old\n", "new.txt": "new\n"})


@cases
def a_manifest_mounts_only_what_is_offered_and_no_save_takes_it(case):
    prepare(case)

    def mounting(**more):
        entry = {"type": "s3_mount", "bucket": "store", "prefix": "work/", **more}
        return "--manifest", write("~/m.json", {"entries": {"in/data": entry}})

    refused(mounting(), "--bucket s3://store/work")
    refused([*mounting(prefix="worker"), "--bucket", "s3://store/work"], "no bucket offers")
    refused([*mounting(prefix="work/.."), "--bucket", "s3://store/work"], "..")
    refused([*mounting(readOnly=False), "--bucket", "s3://store"], ":rw would allow it")
    refused([*mounting(endpointUrl="http://127.0.0.1:1"), "--bucket", "s3://store"], "endpoint")
    refused([*mounting(accessKeyId="x"), "--bucket", "s3://store"], "cannot set")
    equal(output("cat /mnt/*", *mounting(mountPath="/mnt"), "--bucket", "s3://store:rw"), "old\n")
    for number, more in enumerate([(), ("--disk", "8M"), ("--backend", "bwrap")]):
        offer = write("~/offer.json", {"buckets": {"url": "s3://store:rw", "way": case.split()[0]}})
        flags = *mounting(readOnly=False), "--config", offer, "--name", f"job{number}", *more
        for turn in "1", "2":
            output(f"echo {turn} >in/data/new.txt; touch own", *flags)
        equal(output("find . -type f", "--name", f"job{number}"), "./own\n")
        host("cordon", "rm", f"job{number}")
        equal(objects(), {"old.txt": "old\n", "new.txt": "2\n"})


SESSION = """
import { s3Mount } from "@openai/agents/sandbox";
import { CordonSandboxClient } from "cordon-sandbox/openai-agents";
const entries = { data: s3Mount({ bucket: "store", prefix: "work", readOnly: false }) };
const buckets = { url: "s3://store:rw", way: process.argv[2] };
const session = await new CordonSandboxClient({ buckets }).create({ manifest: { entries } });
await session.createEditor().createFile({ path: "data/edited", diff: "+by a file call" });
console.log(String(await session.readFile({ path: "data/old.txt" })).trim());
console.log(Buffer.from(await session.persistWorkspace()).includes("old.txt"));
await session.close();
"""
SESSION = write(PROJECT / "bucket-session.mjs", SESSION)
LASTING = """
import cordon, sys
with cordon.Sandbox(config="../home/rw.json") as box:
    for line in sys.stdin:
        print(box.run(["sh", "-c", line]).exit_code, flush=True)
"""


def lasting_sandbox():
    """Returns its process, and a function that gives the status of a line of shell in it."""
    environment = dict(os.environ, PYTHONPATH=f"{PREFIX}/share/cordon/python")
    process = subprocess.Popen([sys.executable, "-c", LASTING], stdin=-1, stdout=-1, text=True, env=environment)

    def status(line):
        print(line, file=process.stdin, flush=True)
        return int(process.stdout.readline())

    return process, status


@cases
def each_command_leaves_the_bucket_as_it_would_a_tree(case):
    prepare(case)
    chance = random.Random(case)
    names = ["a", "b", "a/a", "a/b", "b/a", "a/b/c", "c", "c/a"]
    for name in "a/a", "a/b/c", "b/a", "c", "old.txt":
        write(f"local/{name}", name)
    rclone("copy", "local", ":s3:store/work")
    process, status = lasting_sandbox()
    for number in range(25):
        steps = []
        for _ in range(3):
            one, other = chance.sample(names, 2)
            choices = f"echo {number} >>{one}", f"mv -T {one} {other}", f"rm -r {one}", f"mkdir -p {one}"
            steps.append(chance.choice([*choices, f"echo {number} >tmp && mv -T tmp {one}", f"cp -rT {one} {other}"]))
        line = "exec 2>/dev/null; " + "; ".join(steps)
        listing = host("sh", "-c", f"{line}; find . | sort | cksum", cwd="local").strip()
        print(line)
        equal(status(f'cd /data; {line}; test "$(find . | sort | cksum)" = "{listing}"'), 0)
        equal(objects(), files_in("local"))
    process.communicate()


@cases
def what_others_write_meanwhile_is_never_deleted_or_half_read(case):
    prepare(case)
    put("work/d/x", "x")
    put("work/grows", "short")
    process, status = lasting_sandbox()
    equal(status("ls -lR /data"), 0)
    time.sleep(1)  # S3 keeps whole seconds
    theirs = {"d/theirs": "1", "new/theirs": "2", "grows": "longer than it was"}
    for name, text in theirs.items():
        put(f"work/{name}", text)
    equal(status("cd /data; rm -r d; mkdir new; touch \"$(printf 'old.txt\\ngrows')\""), 0)
    put("work/d/x", "theirs now")
    equal(status("cd /data; mkdir d; rm old.txt?*"), 0)
    equal(status('text=$(cat /data/grows) || exit 7; test "$text" = short'), 7 if "mount" in case else 0)
    process.communicate()
    equal(objects(), {**theirs, "d/x": "theirs now", "old.txt": "old\n"})


@cases
def a_lasting_sandbox_reports_a_failure_and_tries_again(case):
    server = prepare(case)
    process, status = lasting_sandbox()
    equal((status("echo 1 >/data/a"), objects()["a"]), (0, "1\n"))
    server.kill()
    server.wait()
    equal(status("echo 2 >/data/a"), 125)
    start_minio()
    wait_until(lambda: status("true") == 0, 60)
    process.communicate()
    equal((process.returncode, objects()["a"], leftovers()), (0, "2\n", []))
    equal(run_node(NODES["system"], SESSION, case.split()[0], PATH=os.environ["PATH"]), "old\nfalse\n")
    equal(objects()["edited"], "by a file call")


main()
