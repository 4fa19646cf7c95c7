#!/usr/bin/python3
"""The example plugins, built as a stranger would: against the installed product, with pkg-config alone."""
import base64
import http.server
import json
import os
import shutil
import sys
import threading
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import file_suite
from tap import CORDON, PREFIX, SANITIZE, TOP, USER, conform, contains, cordon, data, equal, host, main, need
from tap import output, refused, test, write

BUILT = shutil.copytree(PREFIX / "share/doc/cordon/examples/plugins", TOP / "examples")
FLAGS = " ".join(["-Wall -Wextra -Werror", *SANITIZE])
host("make", "-j2", "-C", BUILT, f"CFLAGS={FLAGS}", env=dict(os.environ, PKG_CONFIG_PATH=f"{PREFIX}/lib/pkgconfig"))


def settings(**keys):
    return "--config", write("~/config.json", {"plugin_dirs": [str(BUILT)], **keys})


def bubble():
    need("bwrap")
    return settings(backend="bubble")


@test(users=[USER])
def bubble_is_under_100_lines_and_proves_its_claims():
    need("bwrap")
    assert len((BUILT / "bubble.c").read_text().splitlines()) < 100
    equal(conform(f"{BUILT}/bubble.so"), {"files", "network", "timeout"})
    equal(list(Path(os.environ["TMPDIR"]).glob("bubble-*")), [])


@test
def bubble_is_refused_what_it_does_not_claim():
    refused([*bubble(), "--memory", "64M"], "bubble", "'memory'")
    refused([*bubble(), "--workspace", "."], "'host_paths'", "--in")


@test
def bubble_gets_runtimes():
    equal(data("run", *bubble(), "--lang", "python", "-c", "print(6 * 7)")["stdout"], "42\n")
    compiled = data("run", *bubble(), "--lang", "c", "-c", "int main(void) { return 7; }")
    equal((compiled["exit_code"], compiled["phase"], compiled["backend"]), (7, "run", "bubble"))
    equal(data("validate", *bubble(), "--lang", "python", "-c", "def (")["valid"], False)


@test(users=[USER])
def bubble_gets_the_file_api():
    equal(file_suite.run(*bubble()), "tar")


@test
def bubble_gets_files_and_snapshots():
    write("project/in.txt", "from the host\n")
    output("tr a-z A-Z <project/in.txt >project/out.txt", *bubble(), "--name", "a", "--in", "project", "--out", "made")
    equal([str(path) for path in Path("made").rglob("*.txt")], ["made/project/out.txt"])
    host(CORDON, "snapshot", "save", "a", "saved.tar.gz")
    host(CORDON, "snapshot", "restore", "saved.tar.gz", "b")
    equal(output("cat project/out.txt", *bubble(), "--name", "b"), "FROM THE HOST\n")


class Service(http.server.BaseHTTPRequestHandler):
    """Takes code and a language. Its own isolation is Cordon's default backend."""

    def do_POST(self):
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append(call)
        status, body = self.server.canned or (200, self.run(call))
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def run(self, call):
        flags = ["--timeout", f"{call['timeout_ms']}ms", "--network", "all" if call["network"] else "none"]
        made = data("run", *flags, "--max-output", "8M", "--lang", call["language"], "-c", call["code"])
        answer = {"exit_code": made["exit_code"], "timed_out": made["outcome"] == "timeout"}
        for name in "stdout", "stderr":
            answer[name] = made.get(f"{name}_base64") or base64.b64encode(made[name].encode()).decode()
        return json.dumps(answer).encode()

    def log_message(self, *arguments):
        pass


def service():
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Service)
    server.calls, server.canned = [], None
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/execute"
    return server, settings(backend="snippets", backends={"snippets": {"url": url}})


@test(users=[USER])
def snippets_proves_its_claims():
    equal(conform("snippets", *service()[1]), {"files", "network", "timeout"})


@test
def snippets_runs_code_and_is_refused_the_rest_by_name():
    server, flags = service()
    made = data("run", *flags, "--lang", "py", "-c", "print('é', 6 * 7)")
    equal((made["stdout"], made["language"], made["backend"]), ("é 42\n", "python", "snippets"))
    refused(flags, "lacks the ability 'argv'")
    contains(cordon("run", *flags, "--lang", "py", "-c", "input()", input="x\n").stderr, "lacks the ability 'input'")
    equal(server.calls, [{"code": "print('é', 6 * 7)", "language": "python", "timeout_ms": 30000, "network": False}])


@test
def a_failed_service_is_an_error_and_no_result():
    server, flags = service()

    def failure():
        return data("run", *flags, "--lang", "py", "-c", "1")["error"]["message"]

    for server.canned, told in [
        ((503, b"{}"), "HTTP status 503"),
        ((200, b"<html>"), "no result"),
        ((200, b""), "no result"),
        ((200, b'{"stdout": "", "stderr": ""}'), "lacks a status"),
        ((200, b'{"stdout": "not base64!", "stderr": "", "exit_code": 0}'), "its output"),
    ]:
        contains(failure(), told)
    server.shutdown()
    server.server_close()
    contains(failure(), "call the snippets service")
    refused(settings(backend="snippets"), "set backends.snippets.url")


@test(each=["namespace", "bubble"])
def polite_wraps_any_backend_that_runs_commands(backend):
    script, own = "echo $(nice) $OMP_NUM_THREADS", os.nice(0)
    equal(output(script, *settings(backend=backend)), f"{own}\n")
    equal(output(script, *settings(backend=backend, wrappers=["polite"])), f"{min(own + 10, 19)} 1\n")


@test(users=[USER])
def polite_conforms_around_the_usual_backend():
    equal(conform(f"{BUILT}/polite.so", "stay apart", "wrapper's files", "files:", "image:"), {"files"})


@test(users=[USER])
def options_that_nothing_would_read_are_refused():
    refused(settings(backend="bubble", backends={"bubbel": {}}), "config.json: backends.bubbel", "'backends.bubble'")
    refused(settings(backend="bubble", plugins={"bubble": {}}), "plugins.bubble", "'backends.bubble'")
    refused(settings(wrappers="polite", backends={"polite": {}}), "backends.polite", "'plugins.polite'")
    shared = settings(backend=["bubble2", "bubble"], backends={"bubble2": {}, "elsewhere": {}})
    equal(output("echo ran", *shared), "ran\n")
    shutil.copy(BUILT / "bubble.so", "mine.so")
    refused(settings(backend="mine", plugin_dirs=[os.getcwd()]), "mine.so", "names it 'bubble'")


@test
def polite_refuses_a_backend_that_takes_only_code():
    options = json.loads(Path(service()[1][1]).read_text())["backends"]
    refused(settings(backend="snippets", backends=options, wrappers=["polite"]), "needs a backend that runs commands")


main()
