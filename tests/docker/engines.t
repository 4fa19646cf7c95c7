#!/usr/bin/python3
"""Reaching a real engine over TLS, pulling from a real registry, and engines that stall or die."""
import base64
import json
import os
import shutil
import signal
import subprocess
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import engine
from servers import AUTHORITY, CA_FILE, certify
from tap import CORDON, ROOT, USER, contains, equal, host, main, output, refused, sh, test, wait_until, write

docker, registry = engine.start(engine.Docker, tls=True), engine.start(engine.Registry)
CLIENT, STRANGER = certify("client", signer=AUTHORITY), certify("stranger")
once = test(users=[USER])


def certificates(directory, authority=CA_FILE, identity=CLIENT):
    os.makedirs(directory)
    for source, name in (authority, "ca.pem"), (identity.certificate, "cert.pem"), (identity.key, "key.pem"):
        shutil.copy(source, f"{directory}/{name}")
    return os.path.abspath(directory)


@once
def tls_comes_from_the_options_the_variables_or_a_context():
    address = f"tcp://127.0.0.1:{docker().port}"
    flags = docker().flags(host=address, tls=certificates("good"))
    data = "x" * 3000000
    assert output("cat", *flags, input=data) == data
    refused([*flags, "--read", "."], "the engine is remote")
    unnamed = docker().flags(host=None)
    variables = dict(os.environ, DOCKER_HOST=address, DOCKER_TLS_VERIFY="1", DOCKER_CERT_PATH="good")
    equal(output("echo ran", *unnamed, env=variables), "ran\n")
    write("~/.docker/contexts/meta/1/meta.json", {"Name": "far", "Endpoints": {"docker": {"Host": address}}})
    certificates(os.path.expanduser("~/.docker/contexts/tls/1/docker"))
    equal(output("echo ran", *docker().flags(host=None, context="far")), "ran\n")


@once
def both_ends_of_tls_are_verified():
    address = f"tcp://127.0.0.1:{docker().port}"
    refused(docker().flags(host=address, tls=certificates("a", authority=STRANGER.certificate)), address, "certificate")
    refused(docker().flags(host=address, tls=certificates("b", identity=STRANGER)), address)
    refused(docker().flags(host=address), address, "HTTPS")


@once
def what_an_engine_saves_runs_without_it():
    url = f"http://localhost/images/{engine.IMAGE}/get"
    host("curl", "-fsS", "--noproxy", "*", "--unix-socket", docker().socket, "-o", "saved.tar", url)
    equal(output("cat /etc/image-note", "--backend", "namespace", "--image", "saved.tar"), "from the image\n")


@once
def a_missing_image_is_pulled_with_stored_credentials():
    name = f"{registry().address}/private/tool"
    login = {"username": registry().USER, "password": registry().PASSWORD}
    docker().load(name + ":1", engine.busybox_tree(), "&changes=ENV+PULLED=yes")
    header = base64.urlsafe_b64encode(json.dumps(login).encode()).decode()
    docker().call("POST", f"/images/{name}/push?tag=1", X_Registry_Auth=header)
    docker().call("DELETE", f"/images/{name}:1")

    def flags(pull, tag="1"):
        return docker().flags(pull=pull, image=f"{name}:{tag}")

    refused(flags("never"), f"has no image '{name}:1'")
    refused(flags("missing"), f"pull the image '{name}:1'", f"docker login {registry().address}")
    stored = base64.b64encode(":".join(login.values()).encode()).decode()
    write("~/.docker/config.json", {"auths": {registry().address: {"auth": stored}}})
    refused(flags("missing", "absent"), f"pull the image '{name}:absent'", "manifest unknown")
    for pull, pulls in ("missing", True), ("missing", False), ("always", True):
        done = sh("echo $PULLED", *flags(pull))
        equal((done.stdout, f"pulling {name}:1" in done.stderr), ("yes\n", pulls))


@once
def an_unknown_runtime_is_an_error():
    refused(docker().flags(runtime="absent"), "absent")


def running(server, route, script, **options):
    argv = [CORDON, "run", *server.flags(route, **options), "--", "sh", "-c", f"echo up; {script}"]
    child = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    equal(child.stdout.readline(), "up\n")
    return child


def fails(child, *parts):
    equal(child.wait(60), 125)
    contains(child.stderr.read(), *parts)


@test(users=[ROOT])
def a_stalled_engine_fails_the_api_route_and_not_the_guest():
    guest = running(docker(), "guest", "cat")
    api = running(docker(), "api", "sleep 100", timeout="3s")
    os.kill(docker().pid, signal.SIGSTOP)
    try:
        equal((guest.communicate("on\n", 60), guest.returncode), (("on\n", ""), 0))
        fails(api, docker().host, "did not answer within 3 s")
    finally:
        os.kill(docker().pid, signal.SIGCONT)
    wait_until(lambda: not docker().containers())


@test(users=[ROOT])
def an_engine_that_dies_in_mid_command_is_named():
    docker()
    doomed = engine.Docker()
    try:
        children = [running(doomed, route, "sleep 100") for route in ("guest", "api")]
        os.kill(doomed.pid, signal.SIGKILL)
        for child in children:
            fails(child, doomed.host, "the sandbox has ended")
    finally:
        doomed.stop()


main()
