#!/usr/bin/python3
"""Guards: tools succeed inside, the host's files stay as they were, and what the sandbox wrote to them is held."""
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from mcp_client import Client
from tap import CORDON, USER, contains, cordon, equal, host, main, output, refused, result, sh, test, wait_until, write

HERE = ["--workspace", "."]
COMMIT = "echo 1 >file; touch x.swp; git add -A && git commit -qm second && git checkout -qb topic && git gc -q"


def fails(script, *flags):
    assert sh(script, *flags).returncode not in (0, 125), script


def repository(path="."):
    write(
        "~/.gitconfig",
        '[user]\n name = "Ann \\"A\\" Lee" # note\n[include]\n path = more\n[credential]\n helper = secret\n',
    )
    write("~/more", "[User]\r\n\tEmail = ann@example.com\r\n")
    write("~/.config/git/ignore", "*.swp\n")
    host("git", "init", "-q", path)
    host("git", "-C", path, "commit", "-q", "--allow-empty", "-m", "first")


def content(path):
    return Path(path).read_bytes() if os.path.exists(path) else None


def held(script, *flags):
    """What a script, which must succeed, has had held."""
    done = result(script, *HERE, *flags)
    assert done["exit_code"] == 0, done
    return sorted(os.path.relpath(each["path"]) for each in done.get("held", []))


def holds(script, *paths, flags=()):
    """The script succeeds, these paths alone are held, and the host has them as before."""
    before = [content(path) for path in paths]
    equal(held(script, *flags), sorted(os.path.relpath(path) for path in paths))
    equal([content(path) for path in paths], before)


def setting(key, directory="."):
    return subprocess.run(["git", "-C", directory, "config", key], capture_output=True, text=True).stdout.strip()


def start(script, *flags):
    """A run that has begun, and goes on with its script once it gets a line."""
    argv = [CORDON, "run", *HERE, *flags, "sh", "-c", f"echo up; read line; {script}"]
    child = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    equal(child.stdout.readline(), "up\n")
    return child


def finish(child):
    out, err = child.communicate("\n", timeout=60)
    assert child.returncode == 0, err
    return out


@test(each=["clone", "worktree"])
def git_commits_as_the_caller_and_its_hooks_and_config_hold(kind):
    repository("main")
    host("git", "-C", "main", "worktree", "add", "-q", "../linked")
    host("git", "-C", "main", "worktree", "add", "-q", "../other")
    common = os.path.abspath("main/.git")
    os.chdir("main" if kind == "clone" else "linked")
    equal(held(COMMIT), [])
    equal(
        host("git", "log", "-1", "--name-only", "--format=%an <%ae> %s"),
        'Ann "A" Lee <ann@example.com> second\n\nfile\n',
    )
    assert "secret" not in output("git config -l", *HERE)
    holds(f"echo x >{common}/hooks/pre-commit", f"{common}/hooks/pre-commit")
    for script in "git config core.fsmonitor x", f"echo '[broken' >>{common}/config":
        holds(script, f"{common}/config")
    attacks = ["mv $G/config $G/c", "mv $G/hooks $G/h", "mv $G $G.old", "mv .git moved", "mv $G/cordon-guard $G/g"]
    attacks += ["echo >$G/worktrees/other/commondir"]
    for attack in attacks + (["echo >.git", "echo >$G/worktrees/linked/commondir"] if kind == "worktree" else []):
        fails(attack, *HERE, "--env", f"G={common}")
    sh("git worktree prune", *HERE)
    equal(len(host("git", "worktree", "list").splitlines()), 3)
    host("git", "-C", "../other", "status")
    assert not os.path.islink(f"{common}/config") and not os.path.exists(f"{common}/cordon-guard")


@test
def a_guard_that_makes_a_command_fail_is_named():
    repository()
    write(".env", "K=1")

    def named(script, *flags):
        done = result(script, *HERE, "--hide", ".env", *flags)
        return [(os.path.relpath(each["target"]), each["reason"]) for each in done["denied"]]

    for script in "mv .git old", "sed -i s/a/b/ .git/config", "rm -r .git/hooks":
        ((path, reason),) = named(script)
        contains(f"{path} {reason}", ".git/", f"--write {os.getcwd()}/.git would allow")
    equal(named("cat .env"), [(".env", "is hidden by --hide")])
    for script in "grep absent .git/config", "git config no.key", "cp absent .", "cat .env; true":
        equal(named(script), [])
    equal(named("git config no.key", "--read", write("~/outside", "")), [])


@test
def a_held_change_is_the_users_to_apply():
    repository()
    holds("git config core.fsmonitor x; echo y >.git/hooks/pre-push; echo {} >.mcp.json", *APPLIED)
    equal(cordon("apply").returncode, 0)
    equal((setting("core.fsmonitor"), content(APPLIED[1]), content(APPLIED[2])), ("x", b"y\n", b"{}\n"))


@test
def later_sandboxes_see_held_settings_and_hooks_until_they_are_discarded():
    repository()
    holds("git remote add other /x; echo hook >.git/hooks/pre-push", ".git/config", ".git/hooks/pre-push")
    script = "git remote; cat .git/hooks/pre-push 2>&-; true"
    done = result(script, *HERE)
    equal((done["stdout"], done.get("held", []), setting("remote.other.url")), ("other\nhook\n", [], ""))
    equal(cordon("discard").returncode, 0)
    equal(output(script, *HERE), "")


APPLIED = ".git/config", ".git/hooks/pre-push", ".mcp.json"


@test
def naming_a_guarded_path_lifts_its_guard():
    repository()
    write(".mcp.json", "")
    equal(held("git config a.b c && echo x >.git/hooks/note", "--write", ".git"), [])
    equal(held("git config a.c d && ! touch .git/hooks/more", "--write", ".git/config"), [])
    equal(held("echo x >new && mv new .mcp.json && echo x >.envrc", "--write", ".mcp.json"), [".envrc"])
    equal([setting("a.b"), setting("a.c"), content(".mcp.json")], ["c", "d", b"x\n"])
    fails("git config a.d e", *HERE, "--read", ".git/config")


@test(users=[USER])
def only_listed_keys_with_checked_values_reach_the_host():
    repository()
    host("git", "remote", "add", "origin", "/up")
    script = "git config branch.a.remote origin; git config branch.a.merge refs/heads/a; git sparse-checkout set dir"
    equal(held(script), [])
    equal([setting(key) for key in ("branch.a.remote", "core.sparseCheckout")], ["origin", "true"])
    for key, value in [
        ("branch.a.remote", "ext::sh"),
        ("branch.b.remote", "/elsewhere"),
        ("remote.origin.url", "/elsewhere"),
        ("remote.origin.fetch", "+refs/heads/*:refs/heads/*"),
        ("core.worktree", "/"),
        ("user.email", "other@example.test"),
    ]:
        holds(f"git config {key} '{value}'", ".git/config")
    holds("git config --worktree core.fsmonitor x", ".git/config.worktree")


def repositories_with_credentials():
    for path in ".", "a/nested":
        repository(path)
        host("git", "-C", path, "remote", "add", "origin", "https://ann:TOKEN@example.test/a")
        host("git", "-C", path, "config", "http.https://example.test/.extraheader", "Authorization: TOKEN")


WAYS_IN = {
    "plain": HERE,
    "read-only": [*HERE, "--read", "."],
    "dry run": [*HERE, "--dry-run"],
    "dry run on landlock": [*HERE, "--dry-run", "--backend", "landlock"],
    "overlay": [*HERE, "--dry-run-overlay"],
    "review": [*HERE, "--review"],
    "input": ["--in", ".", "--workdir", "work"],
}


@test(each=WAYS_IN)
def credentials_in_gits_config_stay_outside(way):
    repositories_with_credentials()
    script = "git remote get-url origin; git -C a/nested remote get-url origin; grep -rs TOKEN ."
    if way not in ("read-only", "overlay"):
        script += "; git config branch.a.remote origin && git -C a/nested config branch.a.remote origin"
    else:
        script += "; true"
    equal(output(script, *WAYS_IN[way]), "https://example.test/a\n" * 2)
    if way == "review":
        equal(cordon("apply").returncode, 0)
    for path in ".", "a/nested":
        equal(Path(path, ".git/config").read_text().count("TOKEN"), 2)
        equal(setting("branch.a.remote", path), "origin" if way in ("plain", "review") else "")


@test
def a_config_that_is_named_keeps_its_credentials_and_a_backend_without_mounts_refuses():
    repositories_with_credentials()
    contains(output("cat config", "--in", ".git/config"), "TOKEN")
    flags = "--backend", "landlock", "--read", "a"
    refused(flags, "credentials", "a/nested/.git/config")
    config = os.path.abspath("a/nested/.git/config")
    contains(output(f"cat {config}", *flags, "--read", config), "TOKEN")


@test(users=[USER])
def a_named_sandbox_refreshes_a_repository_with_credentials():
    repositories_with_credentials()
    for text in "one", "two":
        write("file", text)
        equal(output("cat work/file; grep -rs TOKEN .; true", "--name", "box", "--in", "."), text)


@test
def hooks_hold_wherever_they_are():
    repository()
    shutil.rmtree(".git/hooks")
    holds("mkdir -p .git/hooks && echo x >.git/hooks/pre-commit", ".git/hooks/pre-commit")
    os.rmdir(".git/hooks")
    write("scripts/hooks/pre-commit", "")
    os.symlink("../scripts/hooks", ".git/hooks")
    holds("echo x >scripts/hooks/pre-commit", "scripts/hooks/pre-commit")
    for attack in "rm .git/hooks", "mv scripts s":
        fails(attack, *HERE)
    write(".husky/_/pre-commit", "")
    host("git", "config", "core.hooksPath", ".husky/_")
    holds("echo x >.husky/pre-commit; rm .husky/_/pre-commit", ".husky/pre-commit", ".husky/_/pre-commit")


@test(each=["LF", "CRLF"])
def a_continued_line_of_gits_config_is_read_as_git_reads_it(ending):
    repository()
    write("my hooks/pre-commit", "")
    with open(".git/config", "a", newline="\n" if ending == "LF" else "\r\n") as config:
        config.write('[core]\neditor = "a;b\\\n[ x ] c\\\\" # \\\nhooksPath = my h\\\nooks\n')
    equal(host("git", "config", "core.hooksPath"), "my hooks\n")
    holds("echo x >'my hooks/pre-commit'", "my hooks/pre-commit")


@test
def what_hooks_and_config_lead_to_in_the_tree_holds():
    repository()
    guarded = ["shared.gitconfig", "nested.gitconfig", "scripts/check", ".githooks/pre-push", "scripts/push"]
    for path in *guarded, "scripts/other":
        write(path, "")
    write("shared.gitconfig", '[includeIf "onbranch:release"]\npath = nested.gitconfig\n[include]\npath = absent\n')
    host("git", "config", "include.path", "../shared.gitconfig")
    host("git", "config", "--global", "core.hooksPath", ".githooks")
    os.symlink("../../scripts/check", ".git/hooks/pre-commit")
    os.symlink("../scripts/push", ".githooks/post-merge")

    def changed(*flags):
        paths = [*guarded, "scripts/other"]
        before = {path: content(path) for path in paths}
        sh(f"for f in {' '.join(paths)}; do echo '#' >>$f; done", *HERE, *flags)
        return [path for path in paths if content(path) != before[path]]

    for flags in [], ["--read", ".git"]:
        equal(changed(*flags), ["scripts/other"])
    equal(changed("--write", ".git"), [*guarded, "scripts/other"])
    holds("touch absent", "absent")


@test(each=["include", "hook"])
def a_path_that_leads_to_the_workspace_itself_undoes_no_guard(way):
    repository()
    if way == "include":
        host("git", "config", "includeIf.onbranch:other.path", "..")
    else:
        host("git", "config", "core.hooksPath", ".githooks")
        os.mkdir(".githooks")
        os.symlink("..", ".githooks/up")
    holds("git config a.b c; echo '#' | tee .git/hooks/pre-commit >plain", ".git/config", ".git/hooks/pre-commit")
    equal(content("plain"), b"#\n")


@test
def a_submodules_git_files_hold():
    repository("../library")
    repository()
    add = "git", "-c", "protocol.file.allow=always", "submodule", "add", "-q", os.path.abspath("../library")
    host(*add, "lib/one")
    holds("git -C lib/one config core.fsmonitor x", ".git/modules/lib/one/config")
    holds("echo x >.git/modules/lib/one/hooks/x", ".git/modules/lib/one/hooks/x")
    fails("echo x >lib/one/.git", *HERE)
    equal(held("git -C lib/one commit -q --allow-empty -m inner && git add lib"), [])
    equal(held(f"{' '.join(add)} two", "--read", "../library"), [])
    equal(host("git", "-C", "two", "rev-parse", "--show-toplevel"), os.path.abspath("two") + "\n")


@test
def a_git_file_that_does_not_point_back_grants_nothing():
    repository("../private")
    host("git", "-C", "../private", "worktree", "add", "-q", "../theirs")
    private = os.path.abspath("../private/.git")
    for target in private, f"{private}/worktrees/theirs":
        write(".git", f"gitdir: {target}\n")
        fails(f"ls {private}", *HERE)


@test
def git_files_that_no_mount_can_guard_are_held():
    equal(held("git init -q"), [])
    holds("echo ../evil >.git/commondir", ".git/commondir")
    holds("mkdir a b; echo gitdir: /etc >a/.git; ln -s ../.git b/.git", "a/.git", "b/.git")


@test
def repositories_further_down_are_guarded():
    for path in "one", "group/two", "a/b/c/deep", "../outside":
        repository(path)
    host("git", "-C", "one", "worktree", "add", "-q", "../linked")
    host("git", "-C", "../outside", "worktree", "add", "-q", os.path.abspath("foreign"))
    paths = "one/.git/config one/.git/hooks/x group/two/.git/config linked/.git foreign/.git".split()
    paths += ["one/.git/worktrees/linked/commondir", "a/b/c/deep/.git/config"]
    holds(f"for f in {' '.join(paths)}; do echo '[a]b=c' >>$f; done", *paths)
    fails("echo >>../outside/.git/HEAD", *HERE)
    equal(held("for d in one linked; do (cd $d && touch $d && git add $d && git commit -qm second) || exit; done"), [])
    equal(held("git -C one config a.b c", "--write", "one/.git"), [])


@test
def a_nested_repository_moves_with_the_users_settings_and_can_be_removed():
    repository("build/lib")
    host("git", "-C", "build/lib", "config", "alias.mine", "!true")
    write("build/lib/.git/hooks/pre-push", "mine")
    equal(held("mv build old"), [])
    equal(held("mv old new; git -C new/lib config core.pager planted"), ["new/lib/.git/config"])
    equal([setting(key, "new/lib") for key in ("alias.mine", "core.pager")], ["!true", ""])
    equal(content("new/lib/.git/hooks/pre-push"), b"mine")
    equal((held("rm -rf new"), os.listdir()), ([], []))


@test
def a_nested_repository_that_stays_keeps_its_config_and_hooks():
    repository("lib")
    write("lib/.git/hooks/pre-commit", "mine")
    holds("rm -r lib/.git/hooks lib/.git/config", "lib/.git/config", "lib/.git/hooks/pre-commit")
    equal((cordon("apply").returncode, content("lib/.git/hooks/pre-commit")), (0, None))
    write("lib/.git/hooks/pre-push", "mine")
    with Client(*HERE) as client:
        client.sh("true")
        time.sleep(1)
        os.remove("lib/.git/hooks/pre-push")
        time.sleep(0.1)
        client.sh("true")
    equal(content("lib/.git/hooks/pre-push"), None)


@test
def a_second_change_to_a_file_that_was_put_back_loses_nothing_of_the_first():
    write(".envrc", "mine\n")
    with Client(*HERE) as client:
        client.sh("echo first >>.envrc")
        client.sh("echo first >>.envrc")
        done = client.call("exec_command", cmd="echo second >>.envrc")
    (earlier,) = re.findall(r"cordon diff (\w+)", done["denied"][0]["reason"])
    contains(cordon("diff").stdout, "+second")
    contains(cordon("diff", earlier).stdout, "+first")
    equal((cordon("apply", earlier).returncode, content(".envrc")), (0, b"mine\nfirst\n"))


@test(each=["clone", "bare", "separate", "closed", "upper", "large"])
def a_new_repository_works_and_runs_nothing(form):
    repository("../library")
    library = os.path.abspath("../library")
    clone = {"bare": "--bare", "separate": "--separate-git-dir store"}.get(form, "")
    git = {"bare": "a/b", "separate": "store"}.get(form, "a/b/.git")
    then = {
        "closed": f"chmod 500 {git}/hooks {git}; chmod 100 {git}/hooks/pre-push a/b a",
        "upper": "cp -r a/b/.git a/.GIT",
        "large": f"truncate -s 20M {git}/hooks/pre-push",
    }.get(form, "")
    plant = f"git -C a/b config core.fsmonitor x; echo x >{git}/hooks/pre-push"
    contains(held(f"git clone -q {clone} {library} a/b; {plant}; {then}", "--read", library), f"{git}/config")
    equal([setting(key, "a/b") for key in ("core.fsmonitor", "remote.origin.url")], ["", library])
    equal([content(f"{git}/hooks/pre-push"), content("a/.GIT/hooks/pre-push")], [None, None])
    equal(host("git", "-C", "a/b", "log", "--format=%s"), "first\n")
    if form == "closed":
        equal(os.stat("a").st_mode & 0o777, 0o100)


@test(each=["namespace", "landlock"])
def files_that_other_programs_run_are_held_at_any_depth(backend):
    old = [".mcp.json", ".claude/settings.json", "a/b/.envrc"]
    new = [".vscode/tasks.json", ".claude/hooks/sub/x", "c/d/.Cursor/MCP.json"]
    for path in old:
        write(path, "mine")
    script = f"for f in {' '.join(old + new)} .claude/worktrees/x/f; do mkdir -p $(dirname $f); echo x >$f; done"
    holds(script, *old, *new, flags=["--backend", backend])
    equal(content(".claude/worktrees/x/f"), b"x\n")
    holds("mkdir -p e; ln -s e .gemini", ".gemini", flags=["--backend", backend])


@test
def a_link_of_the_users_is_followed():
    write("shared/settings.json", "mine")
    os.symlink("shared", ".claude")
    holds("echo x | tee .claude/settings.json >.claude/notes", "shared/settings.json")


@test
def files_that_the_home_links_to_are_guarded():
    names = {".bashrc": "bashrc", ".npmrc": "npmrc", ".claude": "claude", ".config/cordon/profiles/a.json": "a.json"}
    os.makedirs(os.path.expanduser("~/.config/cordon/profiles"))
    guarded = [write(name, "{}") for name in ("bashrc", "npmrc", "claude/settings.json", "a.json")]
    for link, target in names.items():
        os.symlink(os.path.abspath(target), os.path.expanduser(f"~/{link}"))
    holds(f"echo x | tee {' '.join(guarded)} claude/notes", *guarded)


@test
def a_new_worktree_keeps_the_tracked_files_of_the_top():
    repository()
    write(".mcp.json", "mine")
    write(".githooks/pre-push", "mine")
    host("git", "config", "core.hooksPath", ".githooks")
    host("git", "add", ".")
    host("git", "commit", "-qm", "second")
    equal(held("git worktree add -q .claude/worktrees/x"), [])
    equal(host("git", "-C", ".claude/worktrees/x", "status", "--porcelain"), "")


@test
def the_users_own_changes_between_calls_stay_and_reach_the_sandbox():
    repository()
    with Client(*HERE) as client:
        client.sh("true")
        time.sleep(1)
        host("git", "config", "alias.mine", "!true")
        for path in ".git/hooks/pre-push", ".envrc", "a/b/.mcp.json":
            write(path, "mine\n")
        time.sleep(0.1)
        seen = client.sh("git config alias.mine; cat .git/hooks/pre-push; echo x >.mcp.json")
        equal((seen, content(".mcp.json")), ("!true\nmine\n", None))
        client.sh("mkdir c; echo x >c/.envrc")
    equal([content(path) for path in (".envrc", "a/b/.mcp.json", "c/.envrc")], [b"mine\n", b"mine\n", None])


@test
def everyday_git_on_the_host_ends_no_run():
    repository()
    host("git", "worktree", "add", "-q", "../other")
    first, second = start("git config branch.a.rebase true"), start("git config core.pager x")
    host("git", "config", "a.b", "c")
    host("git", "worktree", "remove", "../other")
    finish(first)
    host("git", "config", "a.c", "d")
    finish(second)
    equal([setting(key) for key in ("a.b", "a.c", "branch.a.rebase", "core.pager")], ["c", "d", "true", ""])
    assert not os.path.islink(".git/config")


@test
def the_run_ends_when_the_host_replaces_a_guard_that_it_needs():
    repository()
    with start("echo x >>.git/config") as child:
        os.rename(write("next", Path(".git/config").read_text()), ".git/config")
        equal(child.wait(15), 125)
        contains(child.stderr.read(), ".git/config")
    assert not os.path.exists(".git/cordon-guard")


def save_by_rename(path, text):
    os.rename(write("../next", text), path)


def save_with_backup(path, text):
    os.rename(path, "../backup")
    write(path, text)


def save_after_removing(path, text):
    os.remove(path)
    write(path, text)


@test(each=["namespace", "bwrap"])
def a_guard_is_put_back_however_the_host_saves_the_file(backend):
    os.mkdir("project")
    os.chdir("project")
    os.environ["KEY"] = "first-made-up-value"
    flags = ["--backend", backend, "--hide", "hidden", "--read", "fixed", "--secret", "KEY@api.example.com"]
    script = "cat hidden; grep -c made-up .env; cat fixed; echo x >>fixed; echo x >>hidden; echo x >>.env; true"
    for save in save_by_rename, save_with_backup, save_after_removing:
        write("hidden", "old\n"), write("fixed", "old\n"), write(".env", "KEY=first-made-up-value\n")
        with start(script, *flags) as child:
            for name in ["hidden", "fixed", ".env"] * 2:
                save(name, "made-up\n")
                time.sleep(0.2)
            equal((child.communicate("\n")[0], child.returncode), ("0\nmade-up\n", 0))
        equal([content(name) for name in ("hidden", "fixed", ".env")], [b"made-up\n"] * 3)


@test
def the_run_ends_if_a_replaced_file_was_opened_before_its_guard_was_back():
    os.mkdir("project")
    os.chdir("project")
    write("hidden", "old")
    with start("true", "--hide", "hidden") as child:
        guest = int(host("pgrep", "-P", str(child.pid), "cordon-guest"))
        os.kill(guest, signal.SIGSTOP)
        save_by_rename("hidden", "new")
        content("hidden")
        os.kill(guest, signal.SIGCONT)
        equal(child.wait(15), 125)
        contains(child.stderr.read(), "hidden", "may have opened it")


@test(each=["private", "private/key", ".git/hooks"])
def the_run_ends_when_the_host_moves_away_what_was_guarded(path):
    repository("project")
    os.chdir("project")
    write("private/key", "k")
    with start("true", "--hide", "private/key") as child:
        os.rename(path, "../moved")
        equal(child.wait(15), 125)
        contains(child.stderr.read(), "the host replaced", path)


@test
def after_a_kill_the_next_run_tidies_up_and_reports_and_moves_nothing():
    repository()
    with start("git config core.pager x; mkdir a; echo x >a/.envrc; sleep 60") as child:
        print(file=child.stdin, flush=True)
        wait_until(lambda: content("a/.envrc"))
        child.kill()
    host("git", "config", "a.b", "c")
    write(".git/cordon-guard/config.lock", "")  # as when the kill comes while a key is carried out
    contains(sh("true", *HERE).stderr, "a/.envrc", "killed")
    equal((content("a/.envrc"), setting("a.b"), setting("core.pager")), (b"x\n", "c", ""))
    assert not os.path.islink(".git/config") and not os.path.exists(".git/cordon-guard")
    equal(sh("true", *HERE).stderr, "")


@test
def git_records_no_hidden_file_as_deleted_and_history_is_named():
    repository()
    write("private/key", "k")
    host("git", "add", ".")
    host("git", "commit", "-qm", "second")
    write(".env", "K=1")
    done = result("echo 1 >file; git add -A && git commit -qam third", *HERE, "--hide", "private", "--hide", ".env")
    equal(host("git", "show", "--name-status", "--format=%s"), "third\n\nA\tfile\n")
    equal([os.path.relpath(each["target"]) for each in done["denied"]], ["private"])


@test
def a_copy_of_a_directory_leaves_out_what_the_host_would_run():
    output("git init -q a; git init -q b; git -C b config core.pager x; echo x | tee b/.envrc >b/z", "--name", "box")
    equal((cordon("cp", "box:a", "a").returncode, setting("core.bare", "a")), (0, "false"))
    contains(cordon("cp", "box:b", "b").stderr, "copied all but")
    equal([content(f"b/{name}") for name in (".git/config", ".envrc", "z")], [None, None, b"x\n"])
    equal((cordon("cp", "box:b/.envrc", "b/.envrc").returncode, content("b/.envrc")), (0, b"x\n"))


@test
def a_busy_sandbox_leaves_what_the_user_applies():
    holds("echo x >.envrc", ".envrc")
    child = start("echo y >.mcp.json")
    equal(cordon("apply").returncode, 0)
    finish(child)
    equal((content(".envrc"), content(".mcp.json")), (b"x\n", None))


@test
def copies_and_changes_show_a_plain_config_while_a_sandbox_runs():
    repository()
    host("git", "branch", "cordon-guard/mine")
    done = result("git config branch.a.rebase true", *HERE)
    equal([each["path"] for each in done["changes"]], [".git/config"])
    child = start("true")
    check = "test ! -L .git/config && test ! -e .git/cordon-guard && git rev-parse -q --verify cordon-guard/mine"
    output(f"cd work && {check}", "--in", ".")
    output(check, *HERE, "--dry-run")
    equal(held(f"{check} && git config core.pager x", "--review"), [".git/config"])
    equal(cordon("apply").returncode, 0)
    host("git", "remote", "add", "origin", "https://ann:TOKEN@example.test/a")
    for way in ["--dry-run"], ["--dry-run-overlay"], ["--review"]:
        equal(output("git remote get-url origin; grep -rs TOKEN .git; true", *HERE, *way), "https://example.test/a\n")
    finish(child)
    equal(setting("core.pager"), "x")


@test
def out_delivers_a_new_repository_and_holds_only_its_unsafe_keys():
    done = result("git init -q a; git init -q b; git -C b config core.pager x", "--out", "out")
    equal([os.path.relpath(each["path"]) for each in done["held"]], ["out/b/.git/config"])
    equal([setting("core.bare", "out/a"), setting("core.bare", "out/b")], ["false", "false"])
    equal(setting("core.pager", "out/b"), "")
    equal(cordon("apply", done["held_id"]).returncode, 0)
    equal(setting("core.pager", "out/b"), "x")


@test
def the_commands_of_an_unfinished_rebase_are_held():
    repository()
    for name in "second", "third":
        host("git", "commit", "-q", "--allow-empty", "-m", name)
    equal(held("git rebase -q -x 'echo >>steps' HEAD~2"), [])
    equal(content("steps"), b"\n\n")
    equal(held("! git rebase -q -x 'touch ran; false' HEAD~2 && rm ran"), [".git/rebase-merge/git-rebase-todo"])
    host("git", "rebase", "--continue")
    equal((content("ran"), host("git", "log", "--format=%s")), (None, "third\nsecond\nfirst\n"))
    subprocess.run(["git", "rebase", "-x", "false", "HEAD~2"], capture_output=True)
    equal(held("true"), [])


@test(each=["reader", "writer"])
def a_reader_of_a_config_with_credentials_outlasts_a_writer(first):
    repository()
    host("git", "remote", "add", "origin", "https://ann:TOKEN@example.test/a")
    if first == "writer":
        writer = start("true")
    reader = start("sleep 0.3; git remote get-url origin", "--read", ".")
    if first == "reader":
        writer = start("true")
    finish(writer)
    equal(finish(reader), "https://example.test/a\n")
    equal(held("true"), [])
    assert not os.path.islink(".git/config")


def everyday_git(chance, side, number):
    """One command. Either side may find git's lock taken by the other, as on any host."""
    name = f"{side}{number}"
    both = [
        f"git branch {name} && git push -q -u origin {name}",
        f"git branch --track {name} origin/base && git branch -m {name} {name}-moved",
        f"git branch --track {name} origin/base && git branch -qD {name}",
        f"echo {name} >{name} && git add {name} && git commit -qm {name} {name}",
        f"git remote add {name} /{name}",
        "git fetch -q",
        "git status -s",
    ]
    planted = [
        "git config core.fsmonitor PLANTED",
        f"git config alias.{name} '!PLANTED'",
        "echo PLANTED >.git/hooks/post-commit",
        f"git init -q {name} && git -C {name} config core.pager PLANTED",
    ]
    return chance.choice(both + planted * (side == "in"))


@test(each=[1, 2])
def random_everyday_git_inside_and_outside_at_once(seed):
    chance = random.Random(seed)
    repository()
    host("git", "init", "-q", "--bare", "../up.git")
    host("git", "remote", "add", "origin", os.path.abspath("../up.git"))
    host("git", "push", "-q", "origin", "HEAD:base")
    scripts = ["\n".join(everyday_git(chance, "in", 10 * run + step) for step in range(8)) for run in range(4)]
    argv = [CORDON, "run", *HERE, "--write", "../up.git", "sh", "-c"]
    children, mine = [], []
    for run, script in enumerate(scripts):
        children.append(subprocess.Popen([*argv, f"exec >/dev/null 2>&1\n{script}\ntrue"], stderr=subprocess.PIPE))
        for number in range(10 * run, 10 * run + 6):
            subprocess.run(everyday_git(chance, "out", number), shell=True, capture_output=True)
            if subprocess.run(["git", "config", f"alias.out{number}", "!true"], capture_output=True).returncode == 0:
                mine.append(f"alias.out{number}")
    ends = [(child.communicate(timeout=60)[1], child.returncode) for child in children]
    assert all(code == 0 for _, code in ends), ends
    host("git", "fsck", "--no-dangling")
    assert len(mine) > 12, mine
    equal([key for key in mine if setting(key) != "!true"], [])
    equal([path for path in Path().rglob("*") if path.is_file() and b"PLANTED" in path.read_bytes()], [])
    assert not os.path.islink(".git/config")


main()
