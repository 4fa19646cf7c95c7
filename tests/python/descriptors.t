#!/usr/bin/python3
"""A command's streams, where the host is a Python program that forks, buffers or is short of descriptors."""
import json
import sys

from installed import environment
from tap import USER, equal, host, main, test, write

FORKS = """import cordon, json, os, time
def fork():
    if os.fork() == 0:
        os.closerange(0, 3)
        time.sleep(8)
        os._exit(0)
with cordon.Sandbox() as box:
    piped = box.start(["cat"], stdin=cordon.PIPE, stdout=cordon.PIPE)
    given = box.start(["sh", "-c", "sleep 0.5; wc -c"], stdin=bytes(200000))
    piped.stdin.write(b"a")
    piped.stdout.read(1)
    time.sleep(0.2)
    fork()
    start = time.monotonic()
    piped.stdin.close()
    piped.stdout.read()
    print(json.dumps([piped.wait().exit_code, int(given.wait().stdout), time.monotonic() - start < 6]))
"""


def in_python(code):
    return host(sys.executable, "-B", "-c", code, env=environment())


@test(seconds=30)
def a_forked_child_of_the_host_keeps_no_command_waiting():
    equal(json.loads(in_python(FORKS)), [0, 200000, True])


@test(seconds=30)
def a_python_file_goes_on_from_where_the_program_stopped():
    write("in", "one\ntwo\nthree\n")
    code = """import cordon
with cordon.Sandbox() as box, open("in") as file:
    print(file.readline(), box.run(["head", "-n1"], stdin=file).stdout, file.read(), sep="|", end="")"""
    equal(in_python(code), "one\n|two\n|three\n")


@test(seconds=30, each=["namespace", "process"])
def a_forked_child_of_the_host_keeps_no_sigpipe_from_a_command(backend):
    code = f"""import cordon, os, time
with cordon.Sandbox(backend={backend!r}, unconfined={backend == "process"}) as box:
    flood = box.start(["yes"], stdout=cordon.PIPE, timeout=5)
    flood.stdout.read(1)
    if os.fork() == 0:
        os.closerange(0, 3)
        time.sleep(8)
        os._exit(0)
    flood.stdout.close()
    print(flood.wait().signal)"""
    equal(in_python(code), "13\n")


FEW = """import asyncio, cordon, cordon.aio, os, resource
from concurrent.futures import ThreadPoolExecutor
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
NAP = ["sh", "-c", "sleep 0.05; echo done"]
def in_threads(call):
    with ThreadPoolExecutor(80) as threads:
        return list(threads.map(lambda _: call(), range(80)))
def leave_free(count):
    taken = []
    try:
        while True:
            taken.append(os.dup(0))
    except OSError:
        for fd in taken[:count]:
            os.close(fd)
"""
CROWDS = {
    "map": 'with cordon.Pool() as pool: results = pool.map([{"argv": NAP}] * 80, workers=80)',
    "fresh sandboxes": 'results = in_threads(lambda: cordon.run_code(NAP[2], "bash"))',
    "one sandbox": "with cordon.Sandbox() as box: results = in_threads(lambda: box.run(NAP))",
}


@test(users=[USER], each=list(CROWDS))
def calls_past_the_descriptor_limit_wait_their_turn(crowd):
    equal(in_python(f"{FEW}{CROWDS[crowd]}\nprint({{each.stdout for each in results}})"), "{'done\\n'}\n")


@test(users=[USER], seconds=30)
def a_call_from_a_callback_does_not_wait_for_its_caller():
    code = """with cordon.Sandbox() as box:
    leave_free(40)
    box.run(["echo"], stdout=lambda data: print(box.run(NAP).stdout, end=""))"""
    equal(in_python(FEW + code), "done\n")


@test(users=[USER], seconds=30)
def no_call_waits_for_a_background_command():
    code = """with cordon.Sandbox() as box, box.start(["sleep", "100"]):
    leave_free(40)
    print(box.run(NAP).stdout, end="")
    box.close()"""
    equal(in_python(FEW + code), "done\n")


@test(users=[USER], seconds=30)
def a_call_that_waits_can_be_cancelled():
    code = """async def main():
    async with cordon.aio.Sandbox() as box:
        leave_free(40)
        started = asyncio.Event()
        first = asyncio.create_task(box.run(["sh", "-c", "echo; sleep 100"], stdout=lambda data: started.set()))
        await started.wait()
        second = asyncio.create_task(box.run(["touch", "ran"]))
        print(len((await asyncio.wait([second], timeout=0.3))[1]))
        for task in second, first:
            task.cancel()
            await asyncio.wait([task])
        print((await box.run(["ls"])).stdout)
asyncio.run(main())"""
    equal(in_python(FEW + code), "1\n\n")


main()
