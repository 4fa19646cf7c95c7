#!/usr/bin/python3
"""The Python package: the policy core and the tools."""
import asyncio
import base64
import os
import signal
import threading

from installed import cordon, raises
from tap import USER, contains, data, equal, main, test, wait_until, write

GIF = base64.b64decode("R0lGODlhAQABAAAAACwAAAAAAQABAAACAkwBADs=")


@test(users=[USER])
def a_policy_decides_on_tools_hosts_and_secrets():
    write("~/.config/cordon/config.json", {"tools": {"deny": ["read"]}})
    policy = cordon.Policy(
        tools={"deny": ["delete_*"], "requireSandbox": ["shell"]},
        network={"allow": ["*.example.com", {"host": "example.org", "methods": ["GET"]}]},
        secrets=["KEY@api.example.com"],
    )
    decided = [policy.check_tool(name) for name in ("read", "shell", "delete_all")]
    equal([(bool(each), each.must_sandbox) for each in decided], [(True, False), (True, True), (False, False)])
    contains(decided[2].message, "delete_*")
    assert not cordon.Policy(config=None).check_tool("read")
    assert policy.check_host("a.example.com", 443) and not policy.check_host("a.example.com", 22)
    equal(policy.check_host("a.example.com", address="10.0.0.1").reason, "private-address")
    equal([policy.check_host("example.org", method=name).allowed for name in ("GET", "PUT")], [True, False])
    equal([policy.check_host(f"{name}.example.com", secret="KEY").allowed for name in ("api", "a")], [True, False])
    with raises("invalid", "port"):
        policy.check_host("a.example.com", 65536 + 443)
    with raises("invalid", "NUL"):
        policy.check_tool("read\0delete_all")
    with raises("config", "did you mean 'deny'"):
        cordon.Policy(tools={"denny": []})


@test(users=[USER])
def only_a_validator_that_returns_none_lets_a_call_pass():
    events = []
    answers = {"fine": None, "refused": "too much", "false": False, "true": True}
    policy = cordon.Policy(validators={"pay*": lambda tool, given: answers[given["case"]]}, listener=events.append)
    decided = [policy.check_tool("pay", {"case": case}) for case in answers]
    equal([each.allowed for each in decided], [True, False, False, False])
    contains(decided[1].message, "too much")
    equal([event.decision for event in events], decided)
    equal(events[0][:3], ("tool", "pay", '{"case": "fine"}'))
    assert policy.check_tool("other", {}) and not policy.check_tool("pay", "{not json")
    with raises(KeyError):
        policy.check_tool("pay", {})


@test
def a_tool_that_requires_the_sandbox_never_runs_its_body():
    policy, ran = cordon.Policy(tools={"deny": "wipe", "require_sandbox": "shell"}), []

    def shell(command, **more):
        ran.append(command)
        return "on the host"

    with cordon.Sandbox() as box:
        made = policy.tool(sandbox=box)(shell)(r"cat; pwd; printf '\377'", stdin="in\n")
        equal((made.stdout_bytes, made.backend), (b"in\n/workspace\n\xff", "namespace"))
    for name, told in ("wipe", "wipe"), ("shell", "none was given"):
        with raises("denied", told):
            policy.tool(name)(shell)("x")
    equal((policy.tool("other")(shell)("y"), ran), ("on the host", ["y"]))


@test
def tools_share_their_sandbox():
    with cordon.Sandbox(tools={"deny": "apply_patch"}) as box:
        tools = cordon.Tools(box)
        listed = [each for each in data("tools")["tools"] if each["name"] != "apply_patch"]
        equal(tools.definitions(), listed)
        contains(tools.instructions(), "/workspace")
        box.write_file("dot.gif", GIF)
        made = tools.call("exec_command", '{"cmd": "ls; exit 4"}')
        equal((made.data["stdout"], made.status, "dot.gif" in made.text), ("dot.gif\n", 4, True))
        image = tools.call("view_image", {"path": "dot.gif"})
        equal((base64.b64decode(image.image), image.image_type), (GIF, "image/gif"))
        for kind, name, arguments in ("denied", "apply_patch", {"patch": ""}), ("invalid", "read_file", {"pat": "x"}):
            with raises(kind):
                tools.call(name, arguments)
    with raises("invalid", "this tool table is closed"):
        tools.definitions()


@test(users=[USER])
def memory_is_a_limit_or_the_place_for_notes():
    for memory, offered in ("64M", False), ({"path": "notes"}, True):
        with cordon.Tools(memory=memory) as tools:
            equal("save_memory" in [each["name"] for each in tools.definitions()], offered)


@test(users=[USER])
def tools_pass_a_validator_and_stop_at_ctrl_c():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    policy = cordon.Policy(validators={"write_file": lambda tool, given: "no" if given["path"] == "a" else None})
    with cordon.Tools(policy=policy, workspace=".") as tools:
        del policy
        with raises("denied", "no"):
            tools.call("write_file", {"path": "a", "content": ""})
        tools.call("write_file", {"path": "b", "content": ""})
        equal(os.listdir(), ["b"])
        interrupt = threading.Thread(target=lambda: wait_until(lambda: "c" in os.listdir()) and os.kill(os.getpid(), 2))
        interrupt.start()
        with raises(KeyboardInterrupt):
            tools.call("execute_code", {"code": "touch c; sleep 300", "language": "bash"})
        equal(tools.call("exec_command", {"cmd": "pgrep sleep"}).status, 1)


@test(users=[USER])
def tools_report_progress_to_the_loop():
    async def scenario():
        async with cordon.aio.Sandbox() as box, cordon.aio.Tools(box) as tools:
            code = "echo working; until [ -e heard ]; do sleep 0.01; done; cat heard"
            arguments = {"code": code, "language": "bash"}
            made = await tools.call("execute_code", arguments, progress=lambda text: box.write_file("heard", text))
            equal(made.data["stdout"], "working\nworking\n")

    asyncio.run(scenario())


main()
