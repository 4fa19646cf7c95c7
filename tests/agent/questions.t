#!/usr/bin/python3
"""Questions about hosts, tools and ports, and each way to answer them."""
import contextlib
import json
import os
import subprocess
import sys
import time
import urllib.request

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import machine
import servers
import terminal
from mcp_client import Client
from running import inside, listed, must, started
from tap import CORDON, ROOT, SOURCE, USER, contains, cordon, data, equal, host, main, need, test, wait_until, write

NAME, OTHER = "a.example.test", "b.example.test"
ASKING = "--ask", "--allow-private", "127.0.0.1"
FETCH = f"curl -sS http://{NAME}/"
once = test(users=[ROOT])


def serve(user=USER):
    machine.enter(user, [NAME, OTHER])
    return servers.nginx(ports=(80, 443))


class Watch:
    def __init__(self):
        self.process = subprocess.Popen([CORDON, "watch", "--json"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.lines = (json.loads(line) for line in self.process.stdout)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate(b"q")

    def next(self, kind):
        return next(line[kind] for line in self.lines if kind in line)

    def answer(self, key):
        question = self.next("question")
        os.write(self.process.stdin.fileno(), key.encode())
        return question["subject"]


def begin(name, script):
    argv = [CORDON, "exec", name, "sh", "-c", script]
    return subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def events(name, kind):
    logged = map(json.loads, must("logs", name, "--json").splitlines())
    return [event["target"] for event in logged if event["event"] == kind]


@test(users=[ROOT], each=[(ROOT, "namespace"), (USER, "namespace"), (USER, "landlock")])
def each_answer_holds_for_as_long_as_it_says(case):
    server = serve(case[0])
    flags = *ASKING, "--backend", case[1], "--audit", "log"
    with Watch() as watch:
        with started(*flags) as name:
            for key in "o", "r":
                fetch = begin(name, FETCH)
                equal((watch.answer(key), fetch.communicate()[0]), (NAME, "hello\n"))
            equal(inside(name, FETCH), "hello\n")
            fetch = begin(name, f"curl -sS {OTHER}; curl -sS {OTHER}")
            equal(watch.answer("n"), OTHER)
            contains(fetch.communicate()[0], "you said no")
            equal(events(name, "ask"), [NAME, NAME, OTHER])
        with started(*flags) as name:
            fetch = begin(name, FETCH)
            equal((watch.answer("a"), fetch.communicate()[0]), (NAME, "hello\n"))
    equal(must("run", *flags, "sh", "-c", FETCH), "hello\n")
    equal({line.split()[2] for line in server.log()}, {NAME})
    records = map(json.loads, open("log"))
    equal([record["answer"] for record in records if record["event"] == "answer"], ["once", "run", "no", "always"])


@once
def connections_share_a_question_and_allow_settles_it():
    server = serve()
    with started(*ASKING) as name:
        contains(inside(name, f"getent hosts {NAME}"), "127.")
        fetch = begin(name, f"for n in 1 2 3 4; do {FETCH} & done; wait")
        wait_until(lambda: events(name, "ask"))
        time.sleep(0.3)
        equal(server.log(), [])
        must("allow", name, NAME)
        equal((fetch.communicate()[0], events(name, "ask")), ("hello\n" * 4, [NAME]))


@once
def a_yes_opens_neither_a_private_address_nor_a_denied_host():
    server = serve()
    with Watch() as watch, started("--ask", "--deny-host", OTHER) as name:
        fetch = begin(name, f"curl -s {OTHER}; curl -s localhost; curl -s nodot; {FETCH}")
        equal(watch.answer("r"), NAME)
        contains(fetch.communicate()[0], "--allow-private")
        equal((events(name, "ask"), server.log()), ([NAME], []))


@once
def a_sandbox_can_neither_flood_nor_answer():
    serve()
    with started(*ASKING, "--read", "~", "--read", os.path.dirname(os.path.dirname(CORDON))) as name:
        inside(name, "for n in $(seq 60); do curl -s -m 1 h$n.example.test & done; wait")
        equal(len(events(name, "ask")), 8)
        attempt = f"export HOME={os.environ['HOME']}; {CORDON} allow {name} {NAME}; echo a | timeout 1 {CORDON} watch"
        cordon("exec", name, "sh", "-c", attempt)
        equal((events(name, "answer"), events(name, "control")), ([], []))
        with Watch() as watch:
            for _ in range(8):
                watch.answer("n")
            wait_until(lambda: len(events(name, "answer")) == 8)
        inside(name, "for n in $(seq 60); do curl -s -m 0.5 i$n.example.test & done; wait")
        assert len(events(name, "ask")) < 16
        began = time.monotonic()
    assert time.monotonic() - began < 10, "an open question held the sandbox"


@test(users=[ROOT], seconds=100)
def no_answer_in_a_minute_is_a_no():
    server = serve()
    began = time.monotonic()
    done = cordon("run", *ASKING, "sh", "-c", FETCH)
    contains(done.stderr, f"the host {NAME} waits for your answer in `cordon watch`", "nobody answered")
    assert done.returncode and time.monotonic() - began >= 59 and not server.log(), done


@test(users=[ROOT], each=[ROOT, USER])
def a_server_is_offered_and_gets_another_port_if_its_own_is_taken(user):
    machine.enter(user)
    servers.nginx(ports=(3000, 443))
    with Watch() as watch, started("--ask") as name:
        for port, address in (0, "127.0.0.1"), (3000, "::"):
            inside(name, f"echo inside >index.html; python3 -m http.server {port} --bind {address} >/dev/null 2>&1 &")
        equal(watch.answer("y"), "3000")
        equal(wait_until(lambda: listed()[0]["ports"]), [{"host_port": 3001, "port": 3000}])
        equal((urllib.request.urlopen("http://127.0.0.1:3001").read(), events(name, "ask")), (b"inside\n", ["3000"]))


@once
def on_a_terminal_a_key_answers_and_the_denials_are_summed_up():
    serve()
    with terminal.windows() as open_window:
        watch = open_window("cordon watch; stty -a; echo ended")
        script = f"curl -s {OTHER}; curl -s c.example.test; {FETCH}"
        window = open_window(f"cordon run {' '.join(ASKING)} sh -c '{script}'; echo status $?")
        for subject, key in (OTHER, "n"), ("c.example.test", "N"), (NAME, "o"):
            watch.expect(f"connect to {subject}?")
            time.sleep(0.5)
            watch.press(key)
        window.expect("status 0")
        contains(window.screen(), "hello", f"would allow each: {OTHER}:80, c.example.test:80")
        watch.press("q")
        watch.expect(" icanon")
        contains(watch.screen(), f"deny    {OTHER}:80: you said no")


@contextlib.contextmanager
def desktop():
    """A real session bus, X server and notification daemon."""
    need("Xvfb", "dbus-daemon", "dunst", "notify-send")
    bus = f"unix:path={os.environ['TMPDIR']}/bus"
    chooser = write("choose", f"#!/bin/sh\ntee {os.getcwd()}/offered | grep 'This run'\n", 0o755)
    settings = write("dunstrc", f"[global]\ndmenu = {chooser}\n")
    # It picks a free display itself, and so needs no lock file in the machine's /tmp.
    server = subprocess.Popen("Xvfb -displayfd 1 -listen tcp -nolisten unix -nolisten local -ac".split(), stdout=-1)
    programs = [server, subprocess.Popen(["dbus-daemon", "--session", "--nofork", "--address", bus])]
    try:
        os.environ.update(DISPLAY=f"127.0.0.1:{int(server.stdout.readline())}", DBUS_SESSION_BUS_ADDRESS=bus)
        wait_until(lambda: os.path.exists(bus.partition("=")[2]))
        programs.append(subprocess.Popen(["dunst", "-config", settings]))
        ask_for_names = "dbus-send --session --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.ListNames"
        wait_until(lambda: "Notifications" in host(*ask_for_names.split()))
        yield lambda: int(host("dunstctl", "count", "displayed"))
    finally:
        for program in programs:
            program.terminate()


@once
def a_desktop_notification_answers_and_goes_once_the_question_has():
    serve()
    with desktop() as displayed, started(*ASKING) as name:
        fetch = begin(name, FETCH)
        wait_until(displayed)
        host("dunstctl", "context")
        equal(fetch.communicate()[0], "hello\n")
        contains(open("offered").read(), "Once", "Always", "No")
        wait_until(lambda: not displayed())
        fetch = begin(name, f"curl -s {OTHER}")
        wait_until(displayed)
        must("allow", name, OTHER)
        wait_until(lambda: not displayed())


@test
def a_tool_waits_for_a_yes_and_shows_what_it_would_do():
    with Watch() as watch, Client(tools={"ask": ["write_file", "exec_*"]}) as client:
        contains([tool["name"] for tool in client.request("tools/list")["result"]["tools"]], "write_file")
        call = client.begin("write_file", path="a", content="\n? May it\x1b[2J")
        contains(watch.next("question")["detail"], '"path":"a"')
        equal(client.call("list_files")["entries"], [])
        os.write(watch.process.stdin.fileno(), b"n")
        contains(client.reply(call)["result"]["content"][0]["text"], "they said no")
        call = client.begin("exec_command", cmd="echo ran")
        watch.answer("a")
        equal(client.reply(call)["result"]["structuredContent"]["stdout"], "ran\n")
        client.call("exec_command", cmd="true")
        call = client.begin("write_file", path="a", content="")
        watch.next("question")
        client.cancel(call)
        wait_until(lambda: len(events(listed()[0]["id"], "answer")) == 3)
        equal(client.call("list_files")["entries"], [])
    config = os.path.expanduser("~/settings-0.json")
    equal(json.load(open(config))["tools"]["approved"], ["exec_command"])
    equal(data("policy", "check", "--config", config, "write_file")["reason"], "ask")


@test(users=[ROOT], each=["2025-11-25", "2026-07-28"])
def an_mcp_clients_user_is_asked_by_elicitation(revision):
    need("node", SOURCE / "tests/mcp/node_modules")
    serve(ROOT)
    config = write("c.json", {"tools": {"ask": "write_file"}})
    script = SOURCE / "tests/mcp/eliciting-client.mjs"
    asked, results = json.loads(host("node", script, revision, CORDON, "mcp", "--config", config, *ASKING))
    equal(len(asked), 4)
    contains(asked[0], "run the tool write_file?", '"path":"refused"')
    contains(asked[2] + asked[3], f"connect to {NAME}?", f"connect to {OTHER}?")
    contains(results[0], "they said no")
    contains(results[2], "written\nhello\n", "you said no")


main()
