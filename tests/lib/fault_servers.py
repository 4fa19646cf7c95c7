"""Scenes in which a client talks to `cordon mcp` or `cordon serve`."""

import contextlib
import gzip
import http.client
import json
import os
import re
import select
import socket
import subprocess
from pathlib import Path

from fault_scenes import BULK, fill, is_one_of
from faults import PATIENCE, Fault, Injected, Scene, allocations_fail, calls_fail, descriptors_run_out, need_isolation
from tap import CORDON, contains, equal, need, wait_until, write

import serving


class Refusal(Exception):
    """The client was told that its call failed, or lost the connection."""


class Talk(Scene):
    """`steps()` yields what each call gave. The talk ends at a refusal, and all before that must have been right."""

    def talk(self, process):
        said = ""
        try:
            for step in self.steps(process):
                said += f"{step!r}\n"
        except Refusal as refusal:
            self.refusal = str(refusal)
        return said

    def converse(self, process, patience):
        said = self.talk(process)
        return said, process.communicate(timeout=patience)[1]

    def perform(self, fault):
        self.refusal = None
        done = super().perform(fault)
        if self.refusal and not done.returncode:
            done.returncode, done.stderr = 125, done.stderr + self.refusal
        return done


class Mcp(Talk):
    unsteady = Scene.unsteady + "|home/memory"
    PATCH = "*** Begin Patch\n*** Update File: one\n@@\n-old\n+new\n*** Update File: two\n@@\n-old\n+new\n*** End Patch"

    def __init__(self):
        fill("project", one="old\n", two="old\n", hidden="hidden\n", page="old\n")
        write("~/skills/greet/SKILL.md", "---\nname: greet\ndescription: Greets.\n---\nSay hello.\n")
        write("~/memory/fact.md", "An earlier fact.\n")
        config = {"tools": {"deny": ["validate_code"]}, "skills": ["~/skills"], "memory": "~/memory"}
        flags = "--config", write("~/config.json", config), "--workspace", "project", "--hide", "project/hidden"
        super().__init__(CORDON, "mcp", "--structured", "--backend", "namespace", *flags)
        contains(self.right, "Greets.", "An earlier fact.", "Say hello.", "A later fact.", "70000", "typed")

    def ask(self, process, method, **params):
        try:
            message = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
            os.write(process.stdin.fileno(), json.dumps(message).encode() + b"\n")
        except BrokenPipeError:
            raise Refusal("") from None
        assert select.select([process.stdout], [], [], PATIENCE)[0], f"no reply to {method} {params}"
        if not (line := process.stdout.readline()).endswith("\n"):
            raise Refusal("")
        reply = json.loads(line)
        assert reply["id"] == 7, f"a client would wait for ever: {reply}"
        if "error" in reply:
            raise Refusal(f"cordon: {reply['error']['message']}")
        return reply["result"]

    def call(self, process, tool, /, denied=False, **arguments):
        result = self.ask(process, "tools/call", name=tool, arguments=arguments)
        assert result["isError"] or not denied, result
        if result["isError"] and not denied:
            raise Refusal(f"cordon: {result['content'][0]['text']}")
        return None if denied else {**result["structuredContent"], "text": result["content"][0]["text"]}

    def command(self, process, tool, /, **arguments):
        result = self.call(process, tool, **arguments)
        if result.get("exit_code") in (125, 126, 127):
            raise Refusal(result["stderr"])
        return result

    def steps(self, process):
        def call(tool, /, **arguments):
            return self.call(process, tool, **arguments)

        text = self.ask(process, "initialize", protocolVersion="2025-11-25")["instructions"]
        if told := re.search("(cannot be loaded|does not work at present).*", text):
            raise Refusal(f"cordon: {told[0]}")
        yield re.findall("Greets.|An earlier fact.", text)
        yield [tool["name"] for tool in self.ask(process, "tools/list")["tools"]]
        yield call("validate_code", denied=True, code="true", language="bash")
        yield call("read_file", denied=True, path="hidden")
        yield call("write_file", path="page", content="new\n" * 2000)["size"]
        yield call("read_file", path="link")["text"]
        yield call("search_files", pattern="^(note|hidden)$")["matches"]
        yield call("list_files", path="deep", depth=3)["text"]
        if Path("project/one").read_text() == "old\n":
            for path in re.findall(r"could not remove '(.*?)'", call("apply_patch", patch=self.PATCH)["text"]):
                os.remove(f"project/{path}")
        yield call("load_skill", name="greet")["instructions"]
        call("save_memory", name="later", content="A later fact.")
        yield re.findall("A later fact.", call("recall_memory", query="later")["text"])
        code = "cat one hidden data; wc -c <bulk; rm data"
        yield self.command(process, "execute_code", language="bash", code=code, files={"data": "data\n"})["stdout"]
        started = self.command(process, "exec_command", cmd=["head", "-1"], open_stdin=True, yield_time_ms=0)
        session = started["session_id"]
        yield self.command(process, "write_stdin", session_id=session, chars="typed\n", yield_time_ms=20000)["stdout"]

    def judge(self, fault):
        # A kill may come between the renames of a patch, and each file then has its old text or its new.
        self.cut = fault.kills
        return super().judge(fault)

    def check(self, done):
        is_one_of("project/page", b"old\n", b"new\n" * 2000)
        is_one_of(Path.home() / "memory/fact.md", b"An earlier fact.\n")
        if getattr(self, "cut", False):
            for name in "one", "two":
                is_one_of(f"project/{name}", b"old\n", b"new\n")
                write(f"project/{name}", "new\n")
            for path in Path("project").glob(".cordon-*-*"):
                path.unlink()
        equal(Path("project/one").read_text(), Path("project/two").read_text())


class Client(serving.Server):
    """For a server that the scene has started."""

    def __init__(self, process):
        if not (line := process.stdout.readline()) or "error" in (said := json.loads(line)):
            raise Refusal("")
        self.port, self.key, self.ca_file = int(said["url"].split(":")[-1]), serving.KEY, None

    def request(self, *arguments):
        try:
            reply = super().request(*arguments)
        except (ConnectionError, http.client.HTTPException):
            raise Refusal("cordon: the connection was cut") from None
        ending = reply.frames[-1] if reply.headers["Content-Type"] == "application/connect+json" else {}
        if reply.status >= 400 or "error" in ending:
            assert reply.body, reply
            raise Refusal(f"cordon: {reply.status} {reply.body}")
        return reply


class Serve(Talk):
    """From the server's start to its end. A client narrows the policy, and uses each API."""

    most_descriptors = 100
    PROBE = "ulimit -p; echo $GREETING; bash -c ': </dev/tcp/127.0.0.1/$PORT' 2>/dev/null && echo connected; echo end"
    BYTES = {"Content_Type": "application/octet-stream"}

    def __init__(self):
        need_isolation()
        need("busybox")
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        os.environ["CORDON_API_KEY"] = serving.KEY
        flags = "--backend", "namespace", "--allow-host", f"localhost:{self.port}", "--ready", "1"
        super().__init__(CORDON, "serve", "--json", "--structured", "--listen", "127.0.0.1:0", *flags)
        contains(self.right, r"\nhi\nend\n'")

    def sh(self, box, script):
        end, output = box.try_sh(script)
        if end["status"] != "exit status 0":
            raise Refusal(output)
        return output

    def use(self, server):
        variables = {"GREETING": "hi", "PORT": str(self.port)}
        box = server.create(envVars=variables, metadata={"cordon.limits.pids": "99"}, allow_internet_access=False)
        yield box.detail["metadata"], box.detail["allowInternetAccess"]
        yield self.sh(box, self.PROBE)
        yield box.request(
            "POST", "/files?path=in/bulk", gzip.compress(BULK), Content_Encoding="gzip", **self.BYTES
        ).json
        yield box.request("GET", "/files?path=in/bulk").body == BULK
        entries = box.request("POST", "/filesystem.Filesystem/ListDir", {"path": "in"}).json["entries"]
        yield [(entry["path"], entry["size"]) for entry in entries]
        cell = {"code": "echo $GREETING $MORE", "language": "bash", "env_vars": {"MORE": "there"}}
        reply = server.request("POST", "/execute", cell, {**box.headers, **box.at(49999)})
        lines = [json.loads(line) for line in reply.body.splitlines()]
        if errors := [line for line in lines if line["type"] == "error"]:
            raise Refusal(f"cordon: {errors[0]['value']}")
        yield [line.get("text", line["type"]) for line in lines]
        self.sh(box, "busybox httpd -p 127.0.0.1:8000")
        token = box.detail["trafficAccessToken"]
        reply = server.request("GET", "/in/bulk", None, box.at(8000, **{"E2B-Traffic-Access-Token": token}))
        yield reply.body == BULK, "Last-Modified" in reply.headers
        key = {"X-API-Key": server.key}
        tool = "POST", "/v1/tools/exec_command", {"cmd": "echo tool"}, {**key, "E2b-Sandbox-Id": box.id}
        yield self.result(server.request(*tool).json)
        box.kill()
        message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}}
        key["Mcp-Session-Id"] = self.answer(server.request("POST", "/mcp", message, key)).headers["Mcp-Session-Id"]
        message.update(method="tools/call", params={"name": "exec_command", "arguments": {"cmd": "echo mcp"}})
        yield self.result(self.answer(server.request("POST", "/mcp", message, key)).json["result"]["structuredContent"])
        yield server.request("DELETE", "/mcp", None, key).status

    def answer(self, reply):
        if "error" in reply.json or reply.json["result"].get("isError"):
            raise Refusal(f"cordon: {reply.body}")
        return reply

    def result(self, result):
        if result["exit_code"]:
            raise Refusal(result["stderr"])
        return result["stdout"]

    def steps(self, process):
        client = Client(process)
        try:
            yield from self.use(client)
        finally:
            process.terminate()


class Serving(Serve):
    """One server meets each fault in turn. Another client's sandbox must go on, and so must later requests."""

    process = None
    sweeps = allocations_fail, calls_fail, descriptors_run_out
    # The server's own directories last as long as it does. Nothing may stay in them.
    unsteady = Serve.unsteady + r"|home/\.local/state/cordon/serve(/temporary-\w+(/\w+)?)?"

    def open(self):
        with Injected().striking():
            self.process = self.start(Injected(), stderr=None)
        self.client = Client(self.process)
        self.bystander = self.client.create(timeout=3600)
        self.bystander.sh("echo kept >note")
        self.bystander.begin("exec sleep 3600")[0].close()
        self.servers.add(str(self.process.pid))
        self.talk(self.process)
        self.usual = self.usage()

    def usage(self):
        return [len(os.listdir(f"/proc/{self.process.pid}/{name}")) for name in ("fd", "task")]

    def steps(self, process):
        return self.use(self.client)

    def perform(self, fault):
        if not self.process or self.process.returncode is not None:
            self.open()
        self.refusal = None
        try:
            with fault.striking(self.process):
                said = self.talk(self.process)
            with contextlib.suppress(Refusal):
                self.tidy()
                return subprocess.CompletedProcess("serve", 125 * bool(self.refusal), said, self.refusal or "")
            return subprocess.CompletedProcess("serve", self.process.wait(PATIENCE) or -1, said, "")
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise

    def tidy(self):
        equal(self.bystander.sh("cat note; pgrep -cx sleep"), "kept\n1\n")
        for detail in self.client.sandboxes():
            if detail["sandboxID"] != self.bystander.id:
                assert self.refusal, detail
                with contextlib.suppress(Refusal):
                    self.client.request("DELETE", f"/sandboxes/{detail['sandboxID']}")

    def finish(self):
        self.endure(Fault())
        # The pool may have been filling when the usual numbers were taken.
        wait_until(lambda: all(now <= before + 12 for now, before in zip(self.usage(), self.usual)))
        self.process.terminate()
        equal(self.process.wait(PATIENCE), 0)
        self.perform = lambda fault: Serve.perform(self, fault)
        self.steps = lambda process: Serve.steps(self, process)
        super().finish()


SERVERS = {"mcp": Mcp, "serve": Serve, "serving": Serving}
