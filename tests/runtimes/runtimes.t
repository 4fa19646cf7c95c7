#!/usr/bin/python3
"""Each language, with its real toolchain."""
import os
import shutil
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from tap import USER, contains, cordon, data, equal, main, need, output, test, write

JAVA = "public class Hello { public static void main(String[] a) throws Exception { %s } }"
GO = 'package main\nimport "fmt"\nfunc main() { %s }'
# The toolchain, whether it compiles, a frame for statements, one that greets, one that fails when run, and a risky one.
LANGUAGES = {
    "python": ("python3", False, "%s", 'print("héllo")', '; raise Exception("boom")', 'import os; os.system("x")'),
    "javascript": ("node", False, "%s", 'console.log("héllo");', 'throw new Error("boom")', 'eval("1")'),
    "typescript": (
        "tsc",
        True,
        "%s",
        'let s: string = "héllo"; console.log(s);',
        'throw new Error("boom")',
        'eval("1")',
    ),
    "bash": ("bash", False, "%s", "echo héllo", "; echo boom >&2; exit 1", "eval true"),
    "ruby": ("ruby", False, "%s", 'puts "héllo"', '; raise "boom"', 'system("x")'),
    "go": ("go", True, GO, 'fmt.Println("héllo")', '; panic("boom")', 'exec.Command("x")'),
    "rust": ("rustc", True, "fn main() { %s }", 'println!("héllo");', 'panic!("boom");', "unsafe {}"),
    "java": ("javac", True, JAVA, 'System.out.println("héllo");', 'throw new Error("boom");', "new ProcessBuilder();"),
    "c": (
        "cc",
        True,
        "#include <assert.h>\n#include <stdio.h>\n#include <stdlib.h>\nint main() { %s }",
        'puts("héllo"); fflush(stdout);',
        'assert(!"boom");',
        'system("x");',
    ),
    "cpp": (
        "c++",
        True,
        "#include <cstdio>\n#include <cstdlib>\n#include <stdexcept>\nint main() { %s }",
        'puts("héllo"); fflush(stdout);',
        'throw std::logic_error("boom");',
        'std::system("x");',
    ),
    "php": ("php", False, "<?php %s", 'echo "héllo\\n";', 'throw new Exception("boom");', 'eval("1;");'),
    "perl": ("perl", False, "%s", 'print "héllo\\n";', 'die "boom";', 'system("x");'),
    "r": ("Rscript", False, "%s", 'cat("héllo\\n")', '; stop("boom")', 'system("x")'),
}
# R is large, so only the system tests install it.
TESTED = [name for name in LANGUAGES if name != "r" or shutil.which("Rscript")]


def run(language, code, *flags, **options):
    return data("run", "--lang", language, "-c", code, *flags, **options)


def validate(language, code):
    return data("validate", "--lang", language, "-c", code)


@test(each=TESTED)
def hello_and_both_kinds_of_error(language):
    program, compiles, frame, hello, failure, _ = LANGUAGES[language]
    need(program)
    got = run(language, frame % hello)
    equal(
        [got[key] for key in ("stdout", "stderr", "exit_code", "language", "phase")],
        ["héllo\n", "", 0, language, "run"],
    )
    got = run(language, frame % (hello + " )("))
    assert got["exit_code"] not in (0, 125, 127) and got["stderr"] and not got["stdout"].startswith("héllo"), got
    equal(got["phase"], "compile" if compiles else "run")
    got = run(language, frame % (hello + failure))
    assert (
        got["exit_code"] and got["phase"] == "run" and got["stdout"].startswith("héllo\n") and "boom" in got["stderr"]
    ), got


@test(users=[USER], each=TESTED)
def validation(language):
    program, _, frame, _, _, risky = LANGUAGES[language]
    need(program)
    got = validate(language, frame % risky)
    assert (
        got["valid"] and not got["errors"] and got["warnings"][0].startswith("line ") and got["language"] == language
    ), got
    got = validate(language, frame % " )(")
    assert not got["valid"] and got["errors"] and not got["warnings"] and "/tmp/cordon" not in got["errors"][0], got


MARKERS = [
    ("python", "open('ran', 'w')"),
    ("javascript", "require('fs').writeFileSync('ran', '')"),
    ("bash", ": >ran"),
    ("ruby", "BEGIN { File.write('ran', '') }"),
    ("perl", "BEGIN { open my $f, '>', 'ran' }"),
    ("perl", "CHECK { system 'touch ran' } UNITCHECK { `touch ran` }"),
    ("perl", "use strict; use constant X => system('touch ran'); print 1;"),
    ("perl", "sub go { system 'touch ran' } BEGIN { go() }"),
]


@test(users=[USER])
def validation_never_runs_the_code():
    for language, code in MARKERS:
        equal(cordon("validate", "--workspace", ".", "--lang", language, "-c", code).returncode, 0)
        assert not os.path.exists("ran"), code
        cordon("run", "--workspace", ".", "--lang", language, "-c", code)
        os.remove("ran")


@test(users=[USER])
def validation_knows_ordinary_code():
    assert validate("perl", "use strict; use List::Util qw(sum); use constant N => 2 * 2; print sum 1, N / 2;")["valid"]
    assert not validate("perl", "use strict; $undeclared = 1;")["valid"]
    assert validate("js", "import fs from 'fs'; await 1;")["valid"]
    assert not validate("js", "import fs from 'fs'; let = = 1;")["valid"]
    equal(validate("py", "# eval(x)\nimport ast\nast.literal_eval('1')\nmodel.eval()")["warnings"], [])
    equal(cordon("validate", "--lang", "py", "-c", "def").returncode, 1)


@test(users=[USER])
def all_are_listed():
    got = data("runtimes")
    equal([row["name"] for row in got["runtimes"]], list(LANGUAGES))
    need(*(LANGUAGES[name][0] for name in TESTED))
    equal((got["total_count"], got["available_count"]), (len(LANGUAGES), len(TESTED)))
    assert all(row["version"][0].isdigit() for row in got["runtimes"] if row["name"] in TESTED), got


@test(users=[USER])
def code_comes_from_anywhere_and_gets_input_and_arguments():
    code = "import sys\nprint(sys.argv[1:], sys.stdin.read())"
    equal(run("PY", code, "--", "a b", "-x", input="in")["stdout"], "['a b', '-x'] in\n")
    equal(cordon("run", "--lang", "python", write("p.py", code), "one", input="").stdout, "['one'] \n")
    equal(cordon("run", "--lang", "python", "-", input="print(1)").stdout, "1\n")
    equal(cordon("run", "-c", "console.log(2)").stdout, "2\n")
    equal(cordon("run", "--config", write("c.json", {"language": "bash"}), "-c", "echo 3").stdout, "3\n")
    equal(cordon("run", "--lang", "bash", write("p.sh", "\ufeffx=4\r\necho $x\r\n"), text=False).stdout, b"4\n")
    equal(run("php", "echo '<?xml', 5;")["stdout"], "<?xml5")
    equal(run("php", "a <?= 5 ?>")["stdout"], "a 5")
    contains(cordon("run", "--lang", "pyton", "-c", "").stderr, "did you mean 'python'")


@test(users=[USER])
def code_stays_text_at_any_size():
    text = "'\"$(x)`y`%s\\n{file} €" * 30000
    done = cordon("run", "--lang", "python", write("p.py", f"print({text!r}, end='')"))
    equal(done.stdout, text)
    contains(cordon("run", "--lang", "python", write("p.py", "#" * 1100000)).stderr, "at most 1 MiB")
    contains(cordon("run", "--lang", "python", write("p.py", "1\0")).stderr, "NUL")


@test(users=[USER])
def code_imports_from_the_workspace_and_leaves_nothing_there():
    write("mine.py", "value = 1")
    write("node_modules/mine/index.js", "exports.value = 2")
    equal(run("python", "import mine; print(mine.value)", "--workspace", ".")["stdout"], "1\n")
    write("main.js", "exports.own = require('./lib/a').inner")
    write("lib/a.js", "exports.inner = require('./b.json')")
    write("lib/b.json", "3")
    write("lib/c #.mjs", "export default 4")
    for language, code, wanted in [
        ("js", "console.log(require('mine').value, require('./main').own, require.main === module)", "2 3 true"),
        ("js", "import('./lib/c %23.mjs'.trim()).then(c => console.log(c.default))", "4"),
        ("ts", "import {value} from 'mine'; import {own} from './main.js'; console.log(value as number, own)", "2 3"),
    ]:
        equal(run(language, code, "--workspace", ".")["stdout"], wanted + "\n")
    equal(sorted(os.listdir()), ["lib", "main.js", "mine.py", "node_modules"])


@test(users=[USER])
def a_java_class_may_have_any_name():
    need("javac")
    code = "package a.b;\nclass Helper {}\npublic final class Solution { "
    code += "public static void main(String[] a) { System.out.print(1); } }"
    equal(run("java", code)["stdout"], "1")


MAIN = 'public static void main(String[] a) { System.out.print("%s"); }'
RIGHT, WRONG = MAIN % "right", MAIN % "wrong"
JAVA_SHAPES = {
    "comments": f"/*\npublic class Old {{}}\n*/\nclass Node {{}}\nclass Zoë\n{{ public class In {{}} {RIGHT} }}",
    "nested": f"package a.b; public class Outer {{ static class Inner {{ {RIGHT} }} }}",
    "public": f"class Main {{ {WRONG} }} public class App {{ {RIGHT} }}",
    "first": f"class B extends A {{ {RIGHT} }} class A {{ {WRONG} }}",
    "overload": f"public class A {{ static void main(int a) {{}} }} interface B {{ {RIGHT} }}",
}


@test(users=[USER], each=JAVA_SHAPES)
def java_runs_the_class_that_has_main(shape):
    need("javac")
    got = run("java", JAVA_SHAPES[shape])
    equal((got["stdout"], got["stderr"]), ("right", ""))


@test(users=[USER])
def java_with_no_clear_main_is_refused():
    need("javac")
    got = run("java", f"class A {{}} class B {{ {WRONG} }} class C {{ {WRONG} }}")
    equal((got["phase"], got["stdout"]), ("compile", ""))
    contains(got["stderr"], "several classes", "B, C")
    contains(run("java", "class A {}")["stderr"], "no class has a main method")
    assert validate("java", "public class A {}")["valid"]


@test(users=[USER])
def a_suffix_gives_the_language():
    equal(data("validate", write("good.PY", "def f():\n    return 1\n"))["language"], "python")
    equal(cordon("validate", write("bad.py", "x = 1\nprint(x++)\n")).returncode, 1)
    equal(data("validate", "--lang", "js", "bad.py")["valid"], True)
    equal(data("validate", write("a.b/plain", "1"))["language"], "javascript")
    contains(cordon("validate", write("a.lua", "1")).stderr, "a.lua'", "--lang")
    equal(cordon("run", write("p.py", "import sys; print(sys.argv[1:])"), "-x").stdout, "['-x']\n")
    config = write("c.json", {"runtimes": {"lua": {"file": "main.lua", "run": ["cat", "{file}"]}}})
    equal(cordon("run", "--config", config, "a.lua").stdout, "1")
    # A command stays a command.
    equal(cordon("run", "--", "p.py").returncode, 127)
    write("tool.py", "#!/bin/sh\necho shell", 0o755)
    equal(cordon("run", "--workspace", ".", "./tool.py").stdout, "shell\n")


FLOOD = 30000
# Each prints a flood of numbers and half a line, and never ends.
ENDLESS = {
    "python": f"for i in range({FLOOD}): print(i)\nprint('end', end='')\nwhile True: pass",
    "javascript": f"console.log([...Array({FLOOD}).keys()].join('\\n')); process.stdout.write('end'); for (;;);",
    "ruby": f"{FLOOD}.times {{ |i| puts i }}; print 'end'; sleep",
    "perl": f'print "$_\\n" for 0 .. {FLOOD} - 1; print "end"; sleep',
    "php": f'for ($i = 0; $i < {FLOOD}; $i++) echo "$i\\n"; echo "end"; sleep(60);',
    "c": "#include <stdio.h>\n#include <unistd.h>\n"
    f'int main() {{ for (int i = 0; i < {FLOOD}; i++) printf("%d\\n", i); printf("end"); pause(); }}',
    "cpp": "#include <iostream>\n#include <unistd.h>\n"
    f'int main() {{ for (int i = 0; i < {FLOOD}; i++) std::cout << i << "\\n"; std::cout << "end"; pause(); }}',
}


@test(users=[USER], each=ENDLESS)
def what_was_printed_before_a_timeout_arrives(language):
    need(LANGUAGES[language][0])
    done = cordon("run", "--timeout", "2", "--lang", language, "-c", ENDLESS[language])
    contains(done.stderr, "timeout")
    assert done.stdout == "".join(f"{i}\n" for i in range(FLOOD)) + "end", done.stdout[-100:]


@test(users=[USER])
def flushing_survives_kills_and_forks_and_changes_nothing_else():
    equal(run("python", "import os; print('step', end=''); os.kill(os.getpid(), 9)")["stdout"], "step")
    code = "import os, sys; print(os.environ['PYTHONPATH'], sys.mine); 1 / 0"
    write("lib/sitecustomize.py", "import sys; sys.mine = 1")
    got = run("python", code, "--in", "lib", "--env", "PYTHONPATH=/workspace/lib")
    equal((got["stdout"], got["stderr"].count("File ")), ("/workspace/lib 1\n", 1))
    headers = "#include <pthread.h>\n#include <stdio.h>\n#include <unistd.h>\n#include <sys/wait.h>\n"
    code = 'int main() { usleep(99999); puts("a"); if (!fork()) return puts("b"); wait(0); pthread_exit(0); }'
    got = run("c", headers + code, "--timeout", "10")
    equal((got["stdout"], got["exit_code"]), ("a\nb\n", 0))


@test(users=[USER])
def users_add_languages_and_compiling_has_its_own_timeout():
    slow = {"file": "a.txt", "aliases": ["s"], "compile": ["sleep", "1"], "run": ["cat", "{file}"]}
    config = write("c.json", {"runtimes": {"slow": slow}})
    equal(run("s", "text", "--config", config, "--timeout", "0.9")["stdout"], "text")
    got = run("s", "text", "--config", config, "--compile-timeout", "0.1")
    equal([got["outcome"], got["phase"], got["denied"][0]["target"]], ["timeout", "compile", "compile_timeout"])
    assert "timeout" in run("bash", "true")["enforced"]


@test
def a_toolchain_under_the_home_runs_without_its_credentials():
    write("~/.pyenv/shims/python3", "#!/bin/sh\necho shim", 0o755)
    write(
        "~/.pyenv/versions/3.99/bin/python3",
        '#!/bin/sh\nmkdir -p ~/.cache/x && echo real; touch "$0" 2>&-; echo $?',
        0o755,
    )
    write("~/.pyenv/version", "\ufeff3.99\r\n")
    write("~/.cargo/credentials.toml", "token")
    for name in "rustup", "cargo":
        write(f"~/.cargo/bin/{name}", '#!/bin/sh\nexec "$RUSTUP_HOME/toolchains/stable-x/bin/cargo"', 0o755)
    write("~/.rustup/settings.toml", 'default_toolchain = "stable-x"\n')
    write("~/.rustup/toolchains/stable-x/bin/cargo", '#!/bin/sh\necho "cargo $RUSTUP_HOME"', 0o755)
    write("~/.nvm/versions/node/v9/include/node/node.h", "")
    write("~/.nvm/versions/node/v9/bin/node", "#!/bin/sh\necho nvm", 0o755)
    write("~/.nvm/versions/node/v9/etc/npmrc", "token")
    home = os.environ["HOME"]
    equal(output(f"ls {home} 2>&- || echo absent"), "absent\n")
    equal(output("python3", "--config", write("c.json", {"toolchains": "~/.pyenv"})), "real\n1\n")
    os.environ["PATH"] = f"{home}/.pyenv/shims:{home}/.cargo/bin:{home}/.nvm/versions/node/v9/bin:" + os.environ["PATH"]
    equal(output("python3; cargo; node"), f"real\n1\ncargo {home}/.rustup\nnvm\n")
    equal(output(f"grep -r token {home} || echo none"), "none\n")
    assert not os.path.exists(f"{home}/.cache")


main()
