#!/usr/bin/python3
"""Named sandboxes and snapshots."""
import gzip
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import time
import zipfile
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from routes import BOTH, STORES, denied, ok, route, stores

from file_suite import ODD_NAMES, Files, describe
from tap import CORDON, ROOT, USER, contains, cordon, data, equal, host, main, need, output, refused, sh, test, write
from tap import PREFIX


def member(name, content=b"", kind=tarfile.REGTYPE, **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, len(content)
    for key, value in fields.items():
        setattr(info, key, value)
    return info, io.BytesIO(content)


def archive(path, *members, mode="w"):
    with tarfile.open(path, mode, format=tarfile.PAX_FORMAT) as tar:
        for info, content in members:
            tar.addfile(info, content)
    return path


def store(name):
    return STORES.expanduser() / name


@test(each=(*BOTH, "process"))
def a_named_sandbox_keeps_its_files_and_is_seeded_once(name):
    flags = *route(name), "--name", "job", "--in", write("seed", "1\n"), "--in", write("dropped", "")
    output("echo 2 >>seed; rm dropped; echo h >~/note; echo t >$TMPDIR/t; echo c >closed; chmod 0 closed", *flags)
    done = sh("chmod u+r closed; cat seed ~/note closed; ls . $TMPDIR/t 2>/dev/null", *flags, "--in", write("late", ""))
    equal(done.stdout, "1\n2\nh\nc\n.:\nclosed\nlate\nseed\n")
    contains(done.stderr, "--in seed", "cordon cp")
    equal(output("cat seed", "--name", "job"), "1\n2\n")
    equal(output("ls", *route(name), "--name", "other"), "")
    equal([row["name"] for row in data("ls")["sandboxes"]], ["job", "other"])
    equal(os.stat(store("job") / "workspace/seed").st_uid, os.geteuid())


@test
def a_named_sandbox_honours_a_disk_limit_and_a_host_workspace():
    assert sh("echo 1 >f; head -c 4M /dev/zero >big; s=$?; rm big; exit $s", "--name", "a", "--disk", "2M").returncode
    equal(output("cat f; head -c 4M /dev/zero >big", "--name", "a"), "1\n")
    os.mkdir("project")
    output("echo 1 >~/f; echo 2 >g", "--name", "b", "--workspace", "project")
    equal((output("cat ~/f; ls", "--name", "b"), os.listdir("project")), ("1\n", ["g"]))


@test(each=BOTH)
def a_changed_input_refreshes_an_untouched_copy_and_is_otherwise_refused(name):
    write("d/old", "old")
    os.link("d/old", "d/twin")
    os.symlink("old", "d/link")
    flags = *route(name), "--name", "job", "--in", write("f", "1"), "--in", "d"
    output("echo own >own", *flags)
    write("f", "2")
    os.rename("d/old", "d/new")
    equal(output("cat f own; ls d; printf mine >f", *flags), "2own\nlink\nnew\ntwin\n")
    equal(output("cat f", *flags), "mine")
    write("f", "3")
    refused(flags, "both have changed", "cordon cp")
    equal(output("cat f", "--name", "job"), "mine")
    ok("cp", "f", "job:")
    done = sh("cat f", *flags)
    equal((done.stdout, "--in f" in done.stderr), ("3", False))
    write("f", "4")
    equal(output("cat f; rm f", *flags), "4")
    write("f", "5")
    refused(flags, "removed its copy")
    refused([*route(name), "--name", "job", "--in", write("own", "")], "own work")


@test(users=[USER])
def an_input_with_no_digest_is_compared_with_the_copy():
    write(store("old") / "sandbox.json", {"format": 1, "inputs": ["f"]})
    for path in "workspace/f", "home/h":
        write(store("old") / path, "1")
    flags = "--name", "old", "--in", write("f", "2")
    refused(flags, "differs", "cordon cp")
    write("f", "1")
    time.sleep(3)  # so that its times can stand for its content
    equal(output("cat f", *flags), "1")
    before = os.stat("f")
    os.utime(write("f", "2"), ns=(before.st_atime_ns, before.st_mtime_ns))
    equal(output("cat f", *flags), "2")


ENDINGS = {
    "closed": ("chmod 0 ~ .",),
    "closed-tar": ("chmod 0 ~ .", *route("tar")),
    "pids": ("for i in $(seq 30); do sleep 50 >/dev/null 2>&1 & done", "--pids", "20"),
    "disk": ("cat /dev/zero >/tmp/big",),
    "memory": ("cat /dev/zero >/tmp/big", "--memory", "32M", "--best-effort", "memory"),
}


@test(each=ENDINGS)
def it_is_saved_whatever_its_commands_left(ending):
    script, *flags = ENDINGS[ending]
    done = sh(f"echo 1 >a; echo 2 >~/b; {script}", "--name", "job", "--disk", "32M", *flags)
    assert "not saved" not in done.stderr, done
    equal(output("cat a ~/b", "--name", "job", "--disk", "32M"), "1\n2\n")


@test
def ephemeral_files_go_with_the_last_run_and_after_a_kill():
    entries = {name: {"type": "file", "content": name, "ephemeral": True} for name in ("a", "b")}
    os.mkdir("w")
    flags = "--workspace", "w", "--manifest", write("m.json", {"entries": entries})

    def start():
        argv = [CORDON, "run", *flags, "--", "sh", "-c", "echo; read x; cat a"]
        process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        process.stdout.readline()
        return process

    first, second = start(), start()
    equal([process.communicate("\n")[0] for process in (first, second)], ["a", "a"])
    equal(os.listdir("w"), [])
    with start() as killed:
        killed.kill()
    write("w/b", "mine")
    done = sh("ls", "--workspace", "w")
    equal(done.stdout, "b\n")
    contains(done.stderr, "'b', which has changed")
    equal(os.listdir(STORES.expanduser().parent / "ephemeral"), [])


@test
def a_forked_child_does_not_keep_the_lock():
    code = """import cordon, os
box, (done, tell) = cordon.Sandbox(name="job"), os.pipe()
if os.fork() == 0:
    os.close(tell), os.read(done, 1), os._exit(0)
box.close()
cordon.Sandbox(name="job").close()
print("opened")"""
    equal(host("env", f"PYTHONPATH={PREFIX}/share/cordon/python", sys.executable, "-Bc", code), "opened\n")


@test
def it_is_held_under_a_lock():
    with Files("--name", "busy") as files:
        denied(cordon("rm", "busy"), "'busy' is in use", "`cordon stop busy`")
        contains(ok("ls"), "in use")
        files.write("f", "kept")
    equal(data("ls")["sandboxes"][0]["in_use"], False)
    equal(output("cat f", "--name", "busy"), "kept")


@test
def cp_and_rm_work_on_the_stored_files():
    output("mkdir -p d closed/in; echo 1 >d/f; ln -s / root; touch closed/in/x", "--name", "a")
    write("tree/x", "x")
    for source, target in ("tree", "a:"), ("tree/x", "a:d"), ("tree", "a:/workspace/named"), ("tree/.", "a:flat/"):
        ok("cp", source, target)
    equal(output("cat tree/x d/x named/x flat/x; chmod 0 closed/in closed .", "--name", "a"), "xxxx")
    ok("cp", "a:d", ".")
    ok("cp", "a:d/f", "g")
    equal((sorted(os.listdir("d")), Path("g").read_text()), (["f", "x"], "1\n"))
    os.symlink(write("mine", "mine"), "tree/f")
    ok("cp", "a:d/f", "tree")
    ok("cp", "a:d/f", "new/")
    equal([Path(path).read_text() for path in ("mine", "tree/f", "new/f")], ["mine", "1\n", "1\n"])
    denied(cordon("cp", "a:root/etc/passwd", "."), "outside")
    denied(cordon("cp", "g", "a:../lock"), "outside")
    denied(cordon("cp", "g", "typo:"), "no sandbox is named 'typo'")
    denied(cordon("cp", "g", "h"), "NAME:PATH")
    for name in "../a", ".", "", "a/b", "x" * 65:
        denied(cordon("rm", name), "cannot name a sandbox")
        refused(["--name", name], "cannot name a sandbox")
    refused(["--name", "unborn", "--in", "missing"], "missing")
    denied(cordon("rm", "typo", "a"), "'typo'")
    equal(stores(), [])


def make_real_workspace():
    need("git", "python3")
    write("origin/code.py", "print('ran')")
    host("sh", "-c", "cd origin; git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm one")
    host("git", "clone", "-q", "origin", "real/clone")
    host("/usr/bin/python3", "-m", "venv", "--without-pip", "real/venv")
    write("real/node_modules/.store/tool@1/cli.js", "#!/bin/sh\necho tool", 0o755)
    os.mkdir("real/node_modules/.bin")
    os.symlink(".store/tool@1", "real/node_modules/tool")
    os.symlink("../tool/cli.js", "real/node_modules/.bin/tool")
    os.link("real/node_modules/tool/cli.js", "real/node_modules/hard.js")
    for name in ODD_NAMES:
        write(f"real/odd/{name}/{name}", os.fsencode(name))
    with open("real/sparse", "wb") as sparse:
        sparse.seek(3 << 20)
        sparse.write(b"middle")
        sparse.truncate(8 << 20)
    os.chmod("real/odd", 0o555)


@test(each=BOTH)
def a_real_workspace_survives_save_and_restore(name):
    make_real_workspace()
    output("true", *route(name), "--name", "first", "--in", "real")
    use = "cd real; git -C clone fsck; venv/bin/python clone/code.py; node_modules/.bin/tool"
    for file in "s.snap", "s.tar.gz", "s.tar":
        ok("snapshot", "save", "first", file, "--description", "é, after step 2")
        assert os.path.getsize(file) < 1 << 20
        ok("snapshot", "restore", file, "second")
        copy = store("second") / "workspace/real"
        equal(describe(copy, name == "tar"), describe("real", name == "tar"))
        assert (copy / "sparse").stat().st_blocks < 100
    label = data("snapshot", "show", "s.snap")
    equal((label["format"], label["name"], label["description"]), (1, "first", "é, after step 2"))
    contains(ok("ls"), "after step 2")
    contains(host("tar", "tf", "s.tar.gz"), "real/clone/code.py")
    other = "tar" if name == "descriptor" else "process"
    equal(output(use, *route(other), "--name", "second"), "ran\ntool\n")
    equal(output(use, *route(name), "--snapshot", "s.snap"), "ran\ntool\n")
    contains(sh("true", "--name", "second", "--snapshot", "s.snap").stderr, "only a new sandbox")


@test(users=[USER])
def format_1_still_opens():
    """This describes what release 0.1 wrote. Never change it: add a test for each later format."""
    record = '{"format":1,"created":"2027-01-02T03:04:05Z","description":"old","has_manifest":true,"inputs":["seed"],'
    write(store("old") / "sandbox.json", record + '"ephemeral":["token"]}')
    for path in "workspace/f", "workspace/token", "home/h", "lock":
        write(store("old") / path, path)
    equal(output("ls; cat ~/h", "--name", "old", "--in", write("seed", "")), "f\nhome/h")
    equal([data("ls")["sandboxes"][0][key] for key in ("created", "description")], ["2027-01-02T03:04:05Z", "old"])
    label = {"format": 1, "name": "old", "description": "kept", "created": "2027-01-02T03:04:05Z"}

    def snapshot(**changes):
        note = {"SCHILY.xattr.user.cordon": json.dumps({**label, **changes})}
        top = member("./", kind=tarfile.DIRTYPE, mode=0o755, pax_headers=note)
        link = member("python", kind=tarfile.SYMTYPE, linkname="/usr/bin/python3")
        return archive("old.tar", top, member("f", b"text"), member("g", kind=tarfile.LNKTYPE, linkname="f"), link)

    equal(data("snapshot", "show", snapshot()), label)
    ok("snapshot", "restore", "old.tar", "old")
    equal(output("cat g ~/h; readlink python", "--name", "old"), "texthome/h/usr/bin/python3\n")
    denied(cordon("snapshot", "restore", snapshot(format=2), "old"), "later release")
    write(store("old") / "sandbox.json", {"format": 2})
    refused(["--name", "old"], "later release")
    contains(ok("ls"), "later release")
    os.remove(store("old") / "sandbox.json")
    refused(["--name", "old"], "sandbox.json")
    equal((store("old") / "workspace/f").read_text(), "text")


@test(users=[USER])
def other_archives_restore():
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("dir/é", "zip")
    equal(output("cat dir/é", "--snapshot", "a.zip"), "zip")
    archive("a.txz", member("./run", mode=0o6755), member("l", kind=tarfile.SYMTYPE, linkname="run"), mode="w:xz")
    equal(output("stat -Lc %a l", "--snapshot", "a.txz"), "755\n")
    tar = Path(archive("a.tar", member("f", b"x" * 300000))).read_bytes()
    padded = write("a.tgz", gzip.compress(tar[:700]) + gzip.compress(tar[700:]) + bytes(100))
    equal(output("wc -c <f", "--snapshot", padded), "300000\n")


@test(users=[USER])
def the_default_limits_fit_a_large_workspace():
    # Restoring a directory again makes nothing, so this many members cost little.
    write("many.tgz", gzip.compress(member("d", kind=tarfile.DIRTYPE, mode=0o755)[0].tobuf() * 120000 + bytes(1024), 1))
    equal(output("ls", "--snapshot", "many.tgz"), "d\n")


@test
def bad_archives_are_refused_and_leave_nothing():
    output("head -c 300000 /dev/urandom >f", "--name", "kept")
    before, good = describe(store("kept") / "workspace"), member("good", b"")
    ok("snapshot", "save", "kept", "whole")
    whole = Path("whole").read_bytes()
    for file in "whole.tar", "whole.tgz":
        ok("snapshot", "save", "kept", file)
    with tarfile.open("whole.tar") as tar:
        between = Path("whole.tar").read_bytes()[: tar.getmember("f").offset]
    zipped = Path("whole.tgz").read_bytes()
    inner = member("l", kind=tarfile.SYMTYPE, linkname="d")
    cases = [
        (archive("1", good, member(os.getcwd() + "/escaped")), "escaped", "absolute"),
        (archive("2", good, member("a/../../escaped")), "'a/../../escaped'", "climbs"),
        (archive("3", good, member("null", kind=tarfile.CHRTYPE)), "'null'", "device"),
        (archive("4", good, member("l", kind=tarfile.SYMTYPE, linkname="../x")), "'l'", "leads outside"),
        (archive("5", member("d", kind=tarfile.DIRTYPE), inner, member("l/f")), "'l/f'", "below a link"),
        (archive("6", good, member("h", kind=tarfile.LNKTYPE, linkname="../lock")), "'h'", "climbs"),
        (archive("7", good, member("bomb", bytes(3 << 20)), mode="w:gz"), "'bomb'", "max_extracted"),
        (archive("8", *(member(f"m{i}") for i in range(21))), "'m20'", "max_members"),
        (archive("9", member("d/" * 30 + "f")), "d/d/", "max_members"),
        (archive("10", *(member("/".join(["n" * 200] * 8) + str(i)) for i in range(3))), "nnn", "max_members"),
        (write("between", between), "cut short"),
        (write("zeros", bytes(10240)), "holds nothing"),
        (write("gzip-end", zipped[:-4]), "cut short"),
        (write("gzip-flipped", zipped[:200000] + bytes([zipped[200000] ^ 1]) + zipped[200001:]), "damaged"),
        (write("large", bytes(2 << 20)), "max_input"),
        (write("text", "no archive"), "text", "format"),
        (write("twice", gzip.compress(gzip.compress(Path("1").read_bytes()))), "more than once"),
        (write("cut", whole[:200000]), "cut"),
        (write("end", whole[:-2]), "end"),
        (write("flipped", whole[:200000] + bytes([whole[200000] ^ 1]) + whole[200001:]), "flipped"),
        ("missing", "No such file"),
    ]
    limits = "--max-input", "1M", "--max-extracted", "2M", "--max-members", "20"
    for file, *parts in cases:
        for name in "kept", "fresh":
            denied(cordon("snapshot", "restore", file, name, *limits), *parts)
    equal((stores(), describe(store("kept") / "workspace")), (["kept"], before))
    equal(sorted(os.listdir(store("kept"))), ["home", "lock", "sandbox.json", "workspace"])
    assert not os.path.exists("escaped")
    for file in "7", "8", "whole":
        ok("snapshot", "restore", file, "fresh", "--max-members", "0")
    denied(cordon("snapshot", "save", "kept", "a.zip"), ".tar.zst")


def killed_at(call, count, *arguments):
    """Runs the command until it has made that system call so often. Returns whether it came to that."""
    inject = f"inject={call}:signal=KILL:when={count}"
    argv = ["strace", "-o", "/dev/null", "-e", f"trace={call}", "-e", inject, CORDON, *arguments]
    status = subprocess.run(argv, capture_output=True, env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0"}).returncode
    assert status in (0, -signal.SIGKILL), status
    return status != 0


@test(users=[USER], each=("restore", "save", "close"))
def a_kill_at_any_step_leaves_the_earlier_state_or_the_new(work):
    need("strace")
    script = "for f in a b ~/c; do echo {} >$f; done; head -c 200000 /dev/urandom >big"
    for state in "old", "new":
        output(script.format(state), "--name", state)
        ok("snapshot", "save", state, f"{state}.snap")
    arguments = {
        "restore": ["snapshot", "restore", "new.snap", "job"],
        "save": ["snapshot", "save", "new", "job.snap"],
        "close": ["run", *route("tar"), "--name", "job", "--", "sh", "-c", script.format("new")],
    }[work]
    seen = set()
    for call in "write", "/^rename", "unlinkat":
        for count in range(1, 9):
            cordon("rm", "job")
            shutil.copytree(store("old"), store("job"))
            shutil.copy("old.snap", "job.snap")
            killed = killed_at(call, count, *arguments)
            flags = ("--snapshot", "job.snap") if work == "save" else ("--name", "job")
            seen.add((killed, output("cat a b ~/c 2>/dev/null; wc -c <big", *flags).replace("\n", " ")))
            if not killed:
                break
    old, new = {"restore": ("old " * 3, "new new old "), "save": ("old " * 2, "new " * 2)}.get(
        work, ("old " * 3, "new " * 3)
    )
    equal(seen - {(True, new + "200000 ")}, {(True, old + "200000 "), (False, new + "200000 ")})
    equal([name for name in os.listdir() if name.startswith(".")], [])


def traced(options, *arguments):
    argv = ["strace", "-yo", "trace", *options, CORDON, *arguments]
    done = subprocess.run(argv, capture_output=True, text=True, env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0"})
    return done, Path("trace").read_text()


@test(users=[USER], each=(2, 50))
def the_new_state_is_on_the_disk_before_the_old_one_goes(count):
    need("strace")
    output(f"mkdir d; for n in $(seq {count}); do echo new >d/$n; done", "--name", "new")
    output("echo old >f", "--name", "job")
    _, trace = traced(["-e", "trace=fsync,/^rename"], "snapshot", "save", "new", "s")
    assert re.search(r"fsync.*cordon-part.*\nrename.*\nfsync.*/work>", trace), trace
    restore = "snapshot", "restore", "s", "job"
    denied(traced(["-e", "inject=fsync,syncfs:error=EIO"], *restore)[0], "Input/output error")
    equal(output("cat f", "--name", "job"), "old\n")
    # The flush of a whole file system would wait for the other tests' files.
    _, trace = traced(["-e", "trace=fsync,syncfs,/^rename,unlinkat", "-e", "inject=syncfs:retval=0"], *restore)
    before, after = trace.split('"ready")')
    contains(before, *(["syncfs("] if count > 2 else ["/d/1>", "/d/2>", "/d>", "/workspace>", ".json>", "/new>"]))
    assert re.match(r".*\nfsync.*/job>.*\n(rename.*\n)+fsync.*/job>.*\nunlinkat", after), after


@test(users=[ROOT])
def a_full_disk_leaves_the_earlier_state():
    output("head -c 2M /dev/urandom >big", "--name", "large")
    ok("snapshot", "save", "large", "large.snap")
    script = f"""
        mkdir small; mount -t tmpfs -o size=1M none small; (export XDG_STATE_HOME=$PWD/small
        cordon run --name job -- sh -c 'echo old >f'; cordon snapshot save job small/job.snap
        cordon snapshot restore large.snap job; echo $?
        cordon run {" ".join(route("tar"))} --name job -- sh -c 'echo new >f; head -c 2M /dev/urandom >big'; echo $?
        cordon run --name job -- sh -c 'cat *')
        cordon snapshot save large small/job.snap; echo $?
        cordon run --snapshot small/job.snap -- sh -c 'cat *'; ls -A small small/cordon/*/job | xargs"""
    done = subprocess.run(["unshare", "-m", "sh", "-c", script], capture_output=True, text=True)
    left = "small: cordon job.snap small/cordon/sandboxes/job: home lock sandbox.json workspace"
    equal(done.stdout, f"125\n125\nold\n125\nold\n{left}\n")
    equal(done.stderr.count("No space left"), 3)
    contains(done.stderr, "'job' was not saved")


main()
