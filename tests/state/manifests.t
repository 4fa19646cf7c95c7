#!/usr/bin/python3
"""Manifests of the OpenAI Agents SDK."""
import json
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from routes import BOTH, STORES, ok, route, stores

import servers
from file_suite import Files, describe, fails
from tap import ROOT, SOURCE, USER, equal, host, main, need, output, refused, result, test, write


def manifest(**content):
    return "--manifest", write("kit/manifest.json", content)


def file(content="", **fields):
    return {"type": "file", "content": content, **fields}


def python_entry(kind, mode="755", **fields):
    """With every field, as model_dump() gives it."""
    permissions = {**dict(zip(("owner", "group", "other"), map(int, mode))), "directory": False}
    usual = {"description": None, "ephemeral": False, "group": None, "is_dir": "dir" in kind}
    return {"type": kind, **usual, "permissions": permissions, **fields}


PYTHON = {
    "version": 1,
    "root": "/workspace",
    "entries": {
        "docs": python_entry("dir", "500", children={"a/task.md": python_entry("file", "640", content="é\n")}),
        "data": python_entry("local_dir", src="data"),
        "data/extra": python_entry("local_file", "600", src="./data/rows.csv"),
        "empty": python_entry("local_dir", src=None),
    },
    "environment": {
        "value": {
            "A": "1",
            "B": {"type": "str", "value": "2"},
            "value": {"description": None, "ephemeral": True, "value": {"type": "str", "value": "3"}},
        }
    },
    "users": [],
    "groups": [],
    "extra_path_grants": [],
    "remote_mount_command_allowlist": ["ls"],
}
JAVASCRIPT = {
    "entries": {
        "data/extra": {"type": "local_file", "src": "data/rows.csv", "permissions": 0o600},
        "docs": {"type": "dir", "permissions": "dr-x------"},
        "docs/a/task.md": file({"type": "base64", "data": "w6kK"}, permissions={"owner": 6, "group": 4}),
        "./data/": {"type": "local_dir", "src": "data"},
        "empty": {"type": "dir"},
    },
    "environment": {"A": "1", "B": {"value": "2"}, "value": {"value": "3", "ephemeral": True}},
    "extraPathGrants": [],
    "remoteMountCommandAllowlist": ["ls"],
}


@test(each=(*BOTH, "busybox"))
def both_spellings_give_the_same_workspace(name):
    write("kit/data/rows.csv", "a,b\n")
    os.symlink(write("private", "private"), "kit/data/link")
    script = "echo $A$B$value; cat docs/a/task.md data/* 2>&-; stat -c '%a %n' * data/extra docs/a/task.md"
    wanted = "123\né\na,b\na,b\n755 data\n500 docs\n755 empty\n600 data/extra\n640 docs/a/task.md\n"
    saved_on_windows = "\ufeff" + json.dumps(JAVASCRIPT, indent=1).replace("\n", "\r\n").replace(
        '"type": "d', '"Type": "D'
    )
    for text in PYTHON, JAVASCRIPT, saved_on_windows:
        equal(output(script, *route(name), "--manifest", write("kit/m.json", text)), wanted)


SDK = SOURCE / "tests/node"
WRITER = """
import { Manifest, dir, file, localDir, localFile } from "@openai/agents/sandbox";
import { serializeManifestRecord } from "@openai/agents-core/sandbox/internal";
const manifest = new Manifest({
  entries: {
    docs: dir({ group: { name: "staff" }, children: { "task.md": file({ content: "é", description: "the task" }) } }),
    bytes: file({ content: new Uint8Array([0, 255, 10]), permissions: "-r--r--r--" }),
    data: localDir({ src: "data" }),
    token: localFile({ src: "data/rows.csv", ephemeral: true }),
  },
  environment: { A: "1", B: { value: "2", description: "the second" } },
  users: ["analyst"],
  groups: [{ name: "staff", users: ["analyst"] }],
  extraPathGrants: [{ path: process.argv[2], readOnly: true }],
});
console.log(JSON.stringify(manifest));
console.log(JSON.stringify(serializeManifestRecord(manifest)));
"""


@test(users=[ROOT])  # the ordinary user may not be able to read the SDK
def what_the_javascript_sdk_writes_is_read():
    need("node", SDK / "node_modules")
    shared = os.path.dirname(write("kit/data/rows.csv", "a,b"))
    plain, stored = host("node", "--input-type=module", "-", shared, input=WRITER, cwd=SDK).splitlines()
    script = "echo $A$B $(cat docs/task.md data/* token 2>&-) $(od -An -tu1 bytes) $(stat -c %a bytes)"
    for text, token in (plain, "a,b"), (stored, ""):
        flags = "--manifest", write("kit/m.json", text), "--read", shared
        equal(output(script, *flags), f"12 éa,b{token} 0 255 10 444\n")


@test
def sources_and_grants_stay_within_the_operators():
    shared, token = os.path.dirname(write("shared/token", "\ufeffabc\r\n")), {"type": "file", "path": "../shared/token"}
    variables = manifest(environment={"T": token, "K": {"type": "env", "name": "KEY"}, "MINE": "manifest"})
    os.environ["KEY"] = "key"
    equal(output("echo $T $K $MINE", *variables, "--read", shared, "--env", "KEY", "--env", "MINE=m"), "abc key m\n")
    refused([*variables, "--env", "KEY"], "environment.T", "--read")
    refused([*variables, "--read", shared, "--hide", f"{shared}/token"], "environment.T")
    refused([*variables, "--read", shared], "environment.K", "--env KEY")
    entries = {"t": {"type": "local_file", "src": f"{shared}/token"}}
    refused([*manifest(entries=entries), "--read", shared], "entry 't'", "manifest's directory")
    refused([*manifest(extra_path_grants=[{"path": shared}]), "--read", shared], shared, "--write")
    write("shared/inner/f", "")
    script = f"cat t >/dev/null; for d in . inner; do touch {shared}/$d/new 2>/dev/null && echo $d; done; true"
    for read_only, wanted in (None, ".\ninner\n"), (f"{shared}/inner", ".\n"), (shared, ""):
        grants = [{"path": shared}] + [{"path": read_only, "readOnly": True}] * bool(read_only)
        equal(output(script, *manifest(entries=entries, extraPathGrants=grants), "--write", shared), wanted)


@test(users=[USER])
def bad_manifests_are_refused_and_leave_nothing():
    write("kit/hidden", "private")
    os.symlink(write("private", "private"), "kit/link")
    deep = file()
    for _ in range(70):
        deep = {"type": "dir", "children": {"d": deep}}
    repository = {"type": "git_repo", "repo": "a/b", "host": "example.test"}
    entries = [
        ("/abs", file(), "absolute"),
        ("a/../../b", file(), "climbs"),
        ("C:/x", file(), "drive letter"),
        ("./first", file(), "twice"),
        ("first/x", file(), "below a file"),
        ("x", {"type": "socket"}, "not 'socket'"),
        ("x", {"type": "gcs_mount", "bucket": "b"}, "'gcs_mount'"),
        ("x", {"type": "file", "contnet": ""}, "did you mean 'content'"),
        ("x", file(5), "content"),
        ("x", file({"0": 1, "2": 3}), "content"),
        ("x", file({"0": 256}), "content"),
        ("x", file(permissions={"owner": 8}), "0 to 7"),
        ("x", file(group="staff"), "'staff'"),
        ("x", {"type": "local_file", "src": "missing"}, "No such file"),
        ("x", {"type": "local_file", "src": "../private"}, "manifest's directory"),
        ("x", {"type": "local_file", "src": "link"}, "manifest's directory"),
        ("x", {"type": "local_file", "src": "hidden"}, "hidden"),
        ("x", {"type": "local_file", "src": "."}, "not a regular file"),
        ("x", {**repository, "subpath": "../x"}, "subpath"),
        ("x", {**repository, "ref": "--upload-pack=x"}, "ref"),
        ("x", {**repository, "repo": "a b"}, "owner/name"),
        ("x", repository, "--allow-host example.test"),
        ("x", deep, "nest"),
    ]
    cases = [({"entries": {"first": file(), key: entry}}, "entry '", key[2:], cause) for key, entry, cause in entries]
    cases += [
        ({"network": "all"}, "network", "cannot set"),
        ({"version": 2}, "version"),
        *(({"root": root}, "root") for root in ("/", "app", "/usr/bin", "/var", "/a/../etc", "/proc/x")),
        ({"users": ["a:b"]}, "not a user name"),
        ({"environment": {"LD_PRELOAD": "x"}}, "LD_PRELOAD"),
        ({"extra_path_grants": [{"path": "/", "read_only": True}]}, "extra_path_grants"),
        ('{"entries": {\n"a": }', "line 2"),
        ('{"a":' + "[" * 100000, "nesting"),
        ("\ufeff\r\n", "is empty"),
        (" " * (9 << 20), "8 MiB"),
    ]
    os.mkdir("project")
    for content, *parts in cases:
        flags = "--manifest", write("kit/m.json", content), "--hide", "kit/hidden"
        refused([*flags, "--name", "job"], "kit/m.json", *parts)
        refused([*flags, "--workspace", "project"], *parts)
    equal((stores(), os.listdir("project")), ([], []))


@test(each=["namespace", "bwrap"])
def another_root_moves_the_workspace(backend):
    for number, root in enumerate(["/app/", "/workspace/repo", "/tmp/work", "/home/user/project"]):
        flags = "--backend", backend, *manifest(root=root, entries={"a": file("1")})
        for kept in (), ("--name", f"job{number}"):
            found = result("pwd -P; cat a; touch b", *flags, *kept)
            equal((found["stdout"], found["changes"][0]["path"]), (f"{root.rstrip('/')}\n1", "b"))
    equal(output("ls", "--name", "job0"), "a\nb\n")
    os.mkdir("data")
    refused(["--backend", backend, *manifest(root="/home")], "would cover the home")
    refused(["--backend", backend, *manifest(root=os.getcwd()), "--read", "data"], "overlaps")
    refused([*manifest(root="/app"), "--workspace", "data"], "its own path")
    refused([*manifest(root="/app"), "--backend", "landlock"], "cannot put the workspace")


@test
def a_grant_appears_at_another_path_with_no_more_rights():
    data = os.path.dirname(write("data/sub/a", "1", 0o666))
    write("data/sub/private", "2")
    os.chmod(data, 0o777)

    def granting(path="/data", **more):
        return manifest(extraPathGrants=[{"path": path, "hostPath": data, **more}])

    script = "cat /data/a /data/private; echo 3 >/data/a; true"
    equal(output(script, *granting(readOnly=True), "--write", "data", "--hide", "data/sub/private"), "1")
    equal(output("cat /data/a; echo 3 >/data/a", *granting(), "--write", "data"), "1")
    equal(open("data/sub/a").read(), "3\n")
    refused([*granting(), "--read", "data"], "--write")
    refused(granting(readOnly=True), "--read")
    for path in "/usr/bin", "/etc/cordon", "~/x":
        refused([*granting(path), "--write", "data"], path)


@test(each=BOTH)
def a_sticky_directory_stays_so_in_a_snapshot(name):
    sticky = {"owner": 7, "group": 7, "other": 7, "sticky": True}
    entries = {"a": {"type": "dir", "permissions": sticky}, "b": {"type": "dir", "permissions": "drwxr-x--T"}}
    flags = *route(name), *manifest(entries=entries)
    equal(output("stat -c %a a b", *flags, "--name", "job"), "1777\n1750\n")
    ok("snapshot", "save", "job", "job.tar")
    equal(output("stat -c %a a b", *flags, "--snapshot", "job.tar"), "1777\n1750\n")


@test
def the_operator_may_name_further_sources():
    flags = manifest(entries={"a": {"type": "local_file", "src": write("~/elsewhere/a", "1")}})
    refused(flags, "must lie under")
    equal(output("cat a", *flags, "--config", write("~/c.json", {"manifest_sources": "elsewhere"})), "1")


@test(each=BOTH)
def ephemeral_entries_are_made_at_each_open_and_never_kept(name):
    entries = {"keys/token": file("private\n", ephemeral=True), "notes": file("1\n")}
    flags = *route(name), *manifest(entries=entries)
    output("echo 2 >>notes; echo changed >keys/token", *flags, "--name", "a")
    equal(sorted(describe(STORES.expanduser() / "a/workspace")), ["keys", "notes"])
    files = Files(*flags, "--name", "a")
    equal(files.sh("cat notes keys/token"), "1\n2\nprivate\n")
    files.call("snapshot", "open.tar", "")
    equal(sorted(host("tar", "tf", "open.tar").split()), ["./", "keys/", "notes"])
    files.process.kill()
    files.process.wait()
    ok("snapshot", "save", "a", "a.tar")
    equal(host("tar", "tf", "a.tar"), "./\nkeys/\nnotes\n")
    ok("snapshot", "restore", "a.tar", "b")
    for source in ("--name", "b"), ("--snapshot", "a.tar"):
        equal(output("cat notes keys/token", *flags, *source), "1\n2\nprivate\n")
    write("project/notes", "mine\n")
    equal(output("cat notes keys/token", *flags, "--workspace", "project"), "mine\nprivate\n")
    equal(sorted(describe("project")), ["keys", "notes"])


@test(each=(*BOTH, "busybox"), users=[USER])
def hard_links_to_ephemeral_files_are_kept(name):
    flags = *route(name), *manifest(entries={f"{n}/token": file(f"{n}", ephemeral=True) for n in range(8)})
    with Files(*flags, "--name", "a") as files:
        # Whatever order `tar` takes them in, some ephemeral name comes first.
        files.sh("for n in ?; do ln $n/token $n/a; ln $n/token $(((n + 1) % 8))/b; done")
        files.call("snapshot", "s.tar", "")
    for source in ("--name", "a"), ("--snapshot", "s.tar"):
        equal(output("cat */*; stat -c %h 0/a", *source), "07102132435465762\n")


@test(users=[USER])
def repositories_are_cloned_inside_under_the_policy():
    web = servers.nginx(git=True)
    bare = servers.repository(web)
    first = host("git", "-C", bare, "rev-parse", "main").strip()
    host("git", "clone", "-q", bare, "tree")
    write("tree/sub/f", "second\n")
    push = "git tag v1; git add .; git -c user.name=a -c user.email=a@b commit -qm two; git push -q --tags origin main"
    host("sh", "-ec", push, cwd="tree")
    address = f"example.test:{web.https}"

    def flags(allowed=address, **entries):
        network = {"allow": [allowed], "resolve": {"example.test": "127.0.0.1"}}
        config = write("config.json", {"network": network, "env": {"GIT_SSL_CAINFO": str(web.ca_file)}})
        entries = {key: {"type": "git_repo", "host": address, "repo": "git/project", **e} for key, e in entries.items()}
        return ["--config", config, "--read", web.ca_file, *manifest(entries=entries)]

    entries = {"a": {}, "b": {"ref": "v1"}, "c": {"ref": first}, "d": {"ref": first[:8]}, "e": {"subpath": "sub"}}
    script = "for d in *; do echo $d $(ls $d); done; git -C a log --format=%s; git -C a status --porcelain"
    equal(output(script, *flags(**entries)), "a README sub\nb README\nc README\nd README\ne f\ntwo\n")
    refused(flags(x={"ref": "missing"}), "entry 'x'", "missing")
    refused(flags(x={"subpath": "missing"}), "entry 'x'", "no file or directory 'missing'")
    requests = len(web.log())
    refused(flags("other.example.test", x={}), "entry 'x'", "--allow-host")
    equal(len(web.log()), requests)


ROOM = {
    "users": [{"name": "analyst"}, {"name": "guest"}],
    "groups": [{"name": "reviewers", "users": [{"name": "analyst"}]}],
    "entries": {
        "room": {"type": "dir", "group": {"name": "reviewers"}, "permissions": 0o750, "children": {"f": file("text")}},
        "output": {"type": "dir", "group": "reviewers", "permissions": 0o770},
        "closed": file("private", permissions=0o600),
    },
}


@test(users=[ROOT])
def permissions_tell_users_apart():
    script = 'exec 2>&-; whoami; cat room/f closed; for d in room output; do touch $d/$USER && echo " $d"; done; true'
    with Files(*manifest(**ROOM)) as files:
        equal(files.sh(script), "user\ntextprivate room\n output\n")
        equal(files.sh(script, "analyst"), "analyst\ntext output\n")
        equal(files.sh(script, "guest"), "guest\n")
        fails("unsupported", files.sh, "true", "stranger")
    with Files(*manifest(**ROOM), "--user", "analyst") as files:
        equal(
            files.sh(f"{script}; chmod 777 room; mv room moved; touch own; ls"),
            "analyst\ntext output\nclosed\noutput\nown\nroom\n",
        )
        equal(files.read("room/f"), "text")
        fails("denied", files.read, "closed")
        fails("denied", files.write, "room/f", "changed")
        files.write("output/report", "done")
    refused([*manifest(**ROOM), "--name", "a"], "--name")


@test(users=[USER])
def without_accounts_only_equal_users_are_accepted():
    refused([*manifest(**ROOM), "--backend", "namespace"], "'accounts'")
    with Files(*manifest(users=["analyst"], entries={"f": file("text")})) as files:
        equal(files.sh("cat f; rm f", "analyst"), "text")


main()
