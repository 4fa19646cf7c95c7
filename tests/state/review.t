#!/usr/bin/python3
"""--review, and the commands for held changes: diff, apply and discard."""
import json
import os
import random
import shlex
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from tap import CORDON, ROOT, USER, contains, cordon, data, equal, host, main, output, refused, result, sh, test
from tap import wait_until, write

REVIEW = ["--workspace", "project", "--review"]
LINES = "".join(f"line {number}\n" for number in range(20))


def tree(top="project"):
    """Each entry's kind, mode and content. It opens up closed directories as it goes, so call it last."""
    found = {}

    def visit(path):
        mode = path.lstat().st_mode
        name = str(path.relative_to(top))
        if stat.S_ISLNK(mode):
            found[name] = os.readlink(path)
            return
        if stat.S_IMODE(mode) & 0o500 != 0o500 and (stat.S_ISDIR(mode) or not mode & 0o400):
            path.chmod(stat.S_IMODE(mode) | 0o500)
        found[name] = (oct(mode), None if stat.S_ISDIR(mode) else path.read_bytes())
        for child in path.iterdir() if stat.S_ISDIR(mode) else ():
            visit(child)

    visit(Path(top))
    return found


def project():
    write("project/text", LINES)
    write("project/old", "to be renamed\n")
    write("project/gone", "to be deleted\n")
    write("project/sub/tool", "#!/bin/sh\n")
    write("project/picture", b"\0\1\2")


def git(*arguments):
    return host("git", "-C", "project", *arguments).strip()


def repository():
    write("~/.gitconfig", "[user]\nname = a\nemail = a@example.org\n[init]\ndefaultBranch = main\n")
    project()
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "first")


def succeed(*arguments, **options):
    done = cordon(*arguments, **options)
    assert done.returncode == 0, done
    return done.stdout


def sets():
    return data("ls")["held"]


EDITS = (
    "sed -i 's/line 3$/three/' text; mv old new; rm gone; chmod +x sub/tool; printf '\\0\\3' >picture; "
    "mkdir -p a/b empty; echo made >a/b/c; ln -s text link"
)


@test(each=["namespace", "bwrap", "landlock"])
def nothing_changes_until_it_is_applied(backend):
    project()
    before = tree()
    shutil.copytree("project", "in-place")
    host("sh", "-c", EDITS, cwd="in-place")
    done = result(EDITS, *REVIEW, "--backend", backend)
    wanted = ["a/b/c", "empty", "gone", "link", "new", "old", "picture", "sub/tool", "text"]
    equal(([each["path"] for each in done["held"]], tree()), (wanted, before))
    equal([(each["id"], each["state"], each["count"]) for each in sets()], [(done["held_id"], "held", 9)])
    equal(data("apply"), {"id": done["held_id"], "applied": wanted, "held": []})
    equal((tree(), sets()), (tree("in-place"), []))


@test(users=[USER])
def the_diff_shows_each_kind_of_change_and_git_can_apply_it():
    project()
    contains(sh(EDITS, *REVIEW).stderr, "text: held: is under review", "cordon diff ")
    text = succeed("diff")
    contains(text, "-line 3\n+three\n", "rename from old\nrename to new\n", "deleted file mode 100644")
    contains(text, "old mode 100644\nnew mode 100755", "Binary files a/picture and b/picture differ")
    contains(text, "new file mode 120000", "# new directory empty\n")
    contains(succeed("diff", "--stat"), "modified text  +1 -1\n", "renamed  old => new\n", "modified picture  binary\n")
    equal(succeed("diff", "--stat", "--", "a"), "added    a/b/c  +1 -0\n")
    shutil.copytree("project", "by-git")
    host("git", "apply", "--exclude=picture", "-", input=text, cwd="by-git")
    succeed("apply", "--", "text", "old", "new", "gone", "sub", "a", "link")
    equal(tree(), tree("by-git"))


@test(users=[USER])
def a_hostile_name_or_line_cannot_forge_the_diff():
    os.mkdir("project")
    output(r"""printf 'x\033[2K\n' >"$(printf 'a\n+++ other\377')" """, *REVIEW, errors="replace")
    equal(cordon("diff", text=False).stdout.splitlines()[3], rb'+++ "b/a\012+++ other\377"')


@test(users=[USER])
def a_terminal_gets_no_control_characters():
    os.mkdir("project")
    output(r"printf 'evil\r\033[2Kgood\r\n' >a", *REVIEW)
    contains(host("script", "-qc", f"{CORDON} diff", "/dev/null"), "+evil??[2Kgood\n")


@test
def the_hosts_own_edits_are_merged_or_kept():
    project()
    script = (
        "sed -i 's/line 3$/three/' text; echo sandbox >old; echo sandbox >both; rm gone; echo x >>sub/tool; : >picture"
    )
    output(script, *REVIEW)
    write("project/text", LINES.replace("line 15\n", "fifteen\n"), 0o600)
    for name in "old", "both", "gone":
        write(f"project/{name}", "mine\n")
    write("project/picture", b"\0mine")
    os.remove("project/sub/tool")
    done = cordon("apply", "--json")
    held = {each["path"]: each["conflict"] for each in json.loads(done.stdout)["held"]}
    equal((done.returncode, held), (1, dict.fromkeys(["both", "gone", "old", "picture", "sub/tool"], True)))
    after = tree()
    equal(after["text"], ("0o100600", LINES.replace("line 3\n", "three\n").replace("line 15\n", "fifteen\n").encode()))
    equal([after[name][1] for name in ("old", "both", "gone", "picture")], [b"mine\n"] * 3 + [b"\0mine"])
    os.remove("project/both")
    succeed("apply", "--", "both")
    equal(Path("project/both").read_text(), "sandbox\n")
    succeed("discard")
    equal(sets(), [])


@test(users=[USER])
def a_link_that_the_host_has_made_since_is_not_followed():
    project()
    output("echo x >sub/new", *REVIEW)
    os.rename("project/sub", "elsewhere")
    os.symlink("../elsewhere", "project/sub")
    equal((cordon("apply").returncode, os.listdir("elsewhere")), (1, ["tool"]))


@test
def commits_are_listed_and_arrive_whole():
    repository()
    done = result("git status >/dev/null", *REVIEW)
    equal((done.get("held", []), sets()), ([], []))
    done = result("echo more >>text; git commit -qam 'the work'; git branch side", *REVIEW)
    equal([each["path"] for each in done["held"]], [".git", "text"])
    text = succeed("diff")
    contains(text, " the work\n", "refs/heads/main goes from " + git("rev-parse", "--short=10", "HEAD"), "+more\n")
    assert "objects" not in text
    contains(cordon("apply", "--", ".git/refs").stderr, "all together")
    os.utime("project/old", (1, 1))
    git("status")  # rewrites the index
    succeed("apply")
    git("fsck", "--strict")
    equal((git("log", "--format=%s", "side"), git("status", "--short")), ("the work\nfirst", ""))


@test(users=[USER])
def a_branch_that_has_moved_on_the_host_is_left_alone():
    repository()
    output("echo more >>text; git commit -qam theirs", *REVIEW)
    git("commit", "-qm", "mine", "--allow-empty")
    done = cordon("apply")
    contains(done.stderr, ".git: still held")
    git("fsck", "--strict")
    equal((done.returncode, git("log", "--format=%s"), git("status", "--short")), (1, "mine\nfirst", "M text"))


@test
def what_the_host_would_run_takes_a_second_step():
    project()
    done = result("echo {} >.mcp.json; ln -s sub .vscode; echo x >plain", *REVIEW)
    contains(done["held"][0]["reason"], "coding agent")
    contains(succeed("diff"), "# .mcp.json: a coding agent")
    contains(cordon("apply").stderr, ".mcp.json: still held", ".vscode: still held")
    equal([os.path.lexists(f"project/{name}") for name in ("plain", ".mcp.json", ".vscode")], [True, False, False])
    succeed("apply", "--", ".mcp.json")
    equal([os.path.lexists(f"project/{name}") for name in (".mcp.json", ".vscode")], [True, False])


@test(users=[USER])
def it_asks_about_each_file():
    os.mkdir("project")
    output("mkdir d e; for f in a d/b e/c z; do echo $f >$f; done", *REVIEW)
    done = cordon("apply", "-p", input="what\nn\ny\nq\n")
    contains(done.stderr, "+d/b\nApply d/b? ")
    equal((done.returncode, sorted(tree())), (0, [".", "d", "d/b"]))
    succeed("discard", "--", "e")
    succeed("apply")
    equal((sorted(tree()), sets()), ([".", "a", "d", "d/b", "z"], []))


@test(users=[USER])
def sets_are_found_by_directory_or_by_the_start_of_an_id():
    project()
    first, second = (result(f"echo {word} >sub/{word}", *REVIEW)["held_id"] for word in ("one", "two"))
    contains(succeed("diff", "--", "two", cwd="project/sub"), "+two")
    contains(succeed("diff", first[:8], cwd="/"), "+one")
    contains(succeed("ls"), "Held changes:\n", second, "1 held in")
    contains(cordon("diff", cwd="/").stderr, "no changes are held for '/'")
    contains(cordon("diff", "text").stderr, "put -- before a path")
    contains(cordon("discard", "--", "absent").stderr, "nothing is held at 'absent'")
    record = Path(f"~/.local/state/cordon/held/{second}/set.json").expanduser()
    record.write_text(record.read_text().replace('"format":1', '"format":2'))
    contains(cordon("discard", second).stderr, "a later Cordon")
    assert record.exists()


@test
def other_grants_a_name_and_hidden_paths_go_with_it():
    project()
    notes = write("data/notes", "mine\n")
    flags = *REVIEW, "--name", "job", "--write", "data", "--hide", "project/old"
    done = result(f"echo theirs >{notes}; echo kept >~/file; cat old", *flags)
    equal(([each["path"] for each in done["held"]], done["stdout"]), ([notes], ""))
    equal((Path(notes).read_text(), output("cat ~/file", *flags)), ("mine\n", "kept\n"))
    succeed("apply")
    equal((Path(notes).read_text(), Path("project/old").read_text()), ("theirs\n", "to be renamed\n"))
    refused([*REVIEW, "--write", "data", "--backend", "landlock"], "would be written for real")
    refused([*REVIEW, "--dry-run"], "only one")
    refused([*REVIEW, "--out", "project/results"], "under review")
    refused(["--review"], "needs --workspace")
    equal(sets(), [])


@test(users=[ROOT])
def root_keeps_the_owners():
    project()
    host("chown", "-R", "1234:1234", "project")
    output("echo x >>text; mkdir d; echo y >d/f", *REVIEW)
    succeed("apply")
    equal({path.lstat().st_uid for path in Path("project").rglob("*")}, {1234})


@test
def a_review_can_be_read_while_it_runs_and_survives_a_kill():
    project()
    command = [CORDON, "run", *REVIEW, "--", "sh", "-c", "echo work >new; echo ready; sleep 100"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        contains(succeed("diff"), "+work")
        contains(cordon("apply").stderr, "still running")
        equal(sets()[0]["state"], "running")
        child.kill()
    wait_until(lambda: sets()[0]["state"] == "interrupted")
    succeed("apply")
    equal((Path("project/new").read_text(), sets()), ("work\n", []))


@test(users=[USER])
def a_file_that_a_power_cut_emptied_is_not_a_change():
    project()
    command = [CORDON, "run", *REVIEW, "--", "sh", "-c", "echo ready; sleep 100"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        child.kill()
    wait_until(lambda: sets()[0]["state"] == "interrupted")
    (review,) = Path("~/.local/state/cordon/held").expanduser().glob("*/review")
    write(review / "work/0/text", "")
    time.sleep(0.02)  # a file's time moves in ticks
    # Now `text` was empty before the copies were marked as whole, and `old` is emptied after that.
    (review / "copied").touch()
    write(review / "work/0/old", "")
    equal(succeed("diff", "--stat"), "modified old  +0 -1\n")


@test
def a_moved_directory_replaces_files_of_the_same_size_and_time():
    for name in "a/deep/version", "b/deep/version", "c/deep/version":
        os.utime(write(f"project/{name}", name), (1, 1))
    done = result("sleep 0.05; rm -r a; mv b a; touch c/new", *REVIEW)
    equal([each["path"] for each in done["held"]], ["a/deep/version", "b/deep/version", "c/new"])
    succeed("apply")
    equal(Path("project/a/deep/version").read_text(), "b/deep/version")


@test
def a_directory_that_a_command_closed_is_held_with_its_files():
    project()
    script = "mkdir -p a/b; echo kept >a/b/c; echo x >>sub/tool; chmod 0 a/b/c a/b; chmod 600 a"
    shutil.copytree("project", "in-place")
    host("sh", "-c", script, cwd="in-place")
    output(script, *REVIEW)
    contains(succeed("diff"), "+kept\n")
    succeed("apply")
    equal(tree(), tree("in-place"))


@test(users=[USER])
def a_review_whose_changes_cannot_be_listed_can_be_discarded():
    os.mkdir("project")
    nest = "import os\nfor _ in range(400): os.mkdir('a' * 250); os.chdir('a' * 250)"
    cordon("run", *REVIEW, "--", "python3", "-c", nest)
    equal((cordon("diff").returncode, sets()[0]["state"]), (125, "interrupted"))
    succeed("discard")
    equal(os.listdir(os.path.expanduser("~/.local/state/cordon/held")), [])


@test(users=[USER])
def a_renamed_file_keeps_its_old_name_while_the_new_one_is_taken():
    project()
    output("mv old new", *REVIEW)
    write("project/new", "mine\n")
    contains(cordon("apply").stderr, "old: still held: was renamed")
    equal(Path("project/old").read_text(), "to be renamed\n")
    os.remove("project/new")
    succeed("apply")
    equal((os.path.exists("project/old"), Path("project/new").read_text()), (False, "to be renamed\n"))


@test(users=[USER])
def naming_a_directory_does_not_name_a_guarded_file_in_it():
    project()
    output("echo x >sub/.envrc; echo x >>text", *REVIEW)
    contains(cordon("apply", "--", "sub").stderr, "sub/.envrc: still held")
    succeed("apply", "--", "sub/.envrc")
    assert os.path.exists("project/sub/.envrc")


@test(users=[USER])
def a_workspace_within_a_git_directory_shows_its_lines():
    write("project/.git/trees/work/text", "old\n")
    done = result("echo new >text", "--review", "--workspace", "project/.git/trees/work")
    equal([each["path"] for each in done["held"]], ["text"])
    contains(succeed("diff"), "-old\n+new\n")


@test(users=[USER])
def harm_to_a_repository_shows_in_the_diff():
    repository()
    blob = git("rev-parse", "HEAD:text")
    stored = f"objects/{blob[:2]}/{blob[2:]}"
    for script, wanted in (
        ("rm -rf objects/??", "deleted objects and files of packs: 8\n"),
        (f"rm -f {stored}; echo forged >{stored}", f"{stored} is overwritten"),
        ("echo /elsewhere >objects/info/alternates", "#     +/elsewhere\n"),
        ("mkdir mylogs; echo code >mylogs/a.py", "mylogs/a.py changes\n"),
        ("mkdir rebase-merge; echo exec true >rebase-merge/git-rebase-todo", "\n+exec true\n"),
    ):
        output(f"cd .git; {script}", *REVIEW)
        contains(succeed("diff"), wanted)
        succeed("discard")


@test(users=[USER])
def packed_branches_are_listed_like_any_other():
    repository()
    output("git branch side; git pack-refs --all", *REVIEW)
    commit = git("rev-parse", "--short=10", "HEAD")
    equal(succeed("diff"), f"# In .git:\n#   refs/heads/side goes from nothing to {commit}\n")
    succeed("apply")
    output("git commit -qm second --allow-empty", *REVIEW)
    shown = succeed("diff")
    contains(shown, f"refs/heads/main goes from {commit} to ")
    assert "side" not in shown, shown


@test
def directories_that_a_group_shares_stay_shared():
    project()
    host("chmod", "2775", "project", "project/sub")
    output("mkdir -m 755 made; chmod 770 sub", *REVIEW)
    succeed("apply")
    equal([stat.S_IMODE(os.stat(f"project/{name}").st_mode) for name in ("made", "sub")], [0o2755, 0o2770])


def random_script(chance, count):
    def path():
        return shlex.quote("/".join(chance.choices(["a", "b", "c d", "é"], k=chance.randint(1, 3))))

    steps = [
        lambda: f"mkdir -p {path()}",
        lambda: f"echo {chance.random()} >{path()}",
        lambda: f"echo {chance.random()} >>{path()}",
        lambda: f"head -c {chance.randint(0, 9000)} /dev/zero >{path()}",
        lambda: f"rm -rf {path()}",
        lambda: f"mv {path()} {path()}",
        lambda: f"rm -rf $TMPDIR/copy; cp -R {path()} $TMPDIR/copy && mv $TMPDIR/copy {path()}",
        lambda: f"ln -s nowhere/{chance.randint(0, 3)} {path()}",
        lambda: f"chmod {chance.choice(['700', '755', '750', '555'])} {path()}",
    ]
    return "; ".join(chance.choice(steps[:3] + steps)() for _ in range(count)) + "; true"


@test(each=range(3))
def applying_random_edits_gives_the_tree_that_running_in_place_does(seed):
    chance = random.Random(seed)
    for round in range(4):
        os.chdir(Path(write(f"{round}/project/kept", "")).parents[1])
        output(random_script(chance, 40), "--workspace", "project")
        host("cp", "-a", "project", "in-place")
        script = random_script(chance, 40)
        output(script, "--workspace", "in-place")
        if result(script, *REVIEW).get("held"):
            succeed("apply")
        equal((script, tree()), (script, tree("in-place")))
        os.chdir("..")


def inode(path):
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


@test(users=[USER])
def kills_during_an_apply_lose_nothing():
    for number in range(150):
        write(f"project/old/{number}", f"{number}\n")
        write(f"project/edited/{number}", f"{number}\n")
    shutil.copytree("project", "in-place")
    script = "mv old new; echo file >old; for f in edited/*; do echo more >>$f; done"
    host("sh", "-c", script, cwd="in-place")
    output(script, *REVIEW)
    kills = 0
    for moment in "old/0", "new/75", "edited/99":
        before = inode(f"project/{moment}")
        with subprocess.Popen([CORDON, "apply"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
            deadline = time.monotonic() + 20
            while child.poll() is None and time.monotonic() < deadline:
                if before != inode(f"project/{moment}"):
                    child.kill()
        kills += child.returncode == -signal.SIGKILL
    if sets():
        succeed("apply")
    after = {name: entry for name, entry in tree().items() if not os.path.basename(name).startswith(".cordon-")}
    equal((after, sets(), kills > 0), (tree("in-place"), [], True))


main()
