#!/usr/bin/python3
"""What reaches a model: plain replies, pictures that clients take, and instructions that they do not cut short."""
import base64
import os
import random
import struct
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from mcp_client import ONCE, Client
from pictures import png
from tap import contains, equal, main, test, write

RED, BLUE = b"\xff\0\0", b"\0\0\xff"


def convert(data, *command):
    return subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout


def view(client, data):
    write("picture", data)
    result = client.attempt("view_image", path="picture")
    assert not result["isError"], result
    return result["content"][1]["mimeType"], base64.b64decode(result["content"][1]["data"])


def outline(kind, data):
    """The width, the height, and the strongest channel of the first and the last pixel."""
    _, size, _, pixels = convert(data, "pngtopnm" if kind == "image/png" else "djpeg").split(b"\n", 3)
    return *map(int, size.split()), *("RGB"[pixel.index(max(pixel))] for pixel in (pixels[:3], pixels[-3:]))


@test(users=ONCE, each=[False, True])
def json_and_schemas_come_only_on_request(structured):
    with Client(structured=structured) as client:
        equal({"outputSchema" in tool for tool in client.tools().values()}, {structured})
        equal("structuredContent" in client.attempt("read_file", path="absent"), structured)
        equal("structuredContent" in client.attempt("exec_command", cmd="echo hi"), structured)
        equal(client.text, "hi\n[exit code 0]")


@test
def a_command_has_input_only_on_request():
    with Client() as client:
        equal(client.call("exec_command", cmd="cat", yield_time_ms=60000)["exit_code"], 0)
        equal(client.call("exec_command", cmd="cat", open_stdin=True, yield_time_ms=50)["outcome"], "running")


@test(users=ONCE)
def a_large_picture_is_scaled_and_a_small_one_is_not():
    row = RED * 2500 + BLUE * 2500
    plain = b"P6\n5000 100\n255\n" + row * 100
    jpeg = convert(plain, "cjpeg")
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, 8, 0, 0)
    turned = jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + jpeg[2:]
    with Client("--workspace", ".") as client:
        small = png(2000, 1, [RED * 2000])
        equal(view(client, small), ("image/png", small))
        assert "libpng" not in Path(f"/proc/{client.process.pid}/maps").read_text()
        webps = [convert(plain, "cwebp", "-quiet", *flags, "-o", "-", "--", "-") for flags in ([], ["-lossless"])]
        gifs = [convert(plain, "pamtogif", "-quiet", *flags) for flags in ([], ["-interlace"])]
        for data in png(5000, 100, [row] * 100), jpeg, convert(plain, "cjpeg", "-progressive"), *webps, *gifs:
            equal(outline(*view(client, data)), (2000, 40, "R", "B"))
            contains(client.text, "5000x100", "shown at 2000x40")
        equal(outline(*view(client, turned)), (40, 2000, "B", "R"))
        chance = random.Random(1)
        kind, data = view(client, png(1300, 1300, [chance.randbytes(3900) for _ in range(1300)]))
        equal(outline(kind, data)[:2], (1300, 1300))
        assert len(base64.b64encode(data)) <= 5_000_000


@test(users=ONCE)
def a_picture_that_is_damaged_or_vast_is_refused():
    with Client("--workspace", ".") as client:
        for data, code, part in [
            (png(60000, 60000, [RED]), "limit", "million pixels"),
            (png(3000, 3000, [RED]), "invalid", "cannot be decoded"),
            (png(1, 1, [RED])[:-20], "invalid", "cut short"),
            (convert(b"P6 1 1 255 abc", "cjpeg")[:-4], "invalid", "cut short"),
            (b"\xff\xd8\xff", "invalid", "cannot be decoded"),
            (b"GIF89a", "invalid", "cannot be decoded"),
            (b"RIFF\0\0\0\0WEBP", "invalid", "cannot be decoded"),
        ]:
            write("picture", data)
            client.fails(code, part, "view_image", path="picture")


@test(users=ONCE)
def a_long_list_of_rules_is_summarised():
    with Client(network={"allow": [f"host{n}.test" for n in range(500)]}, instructions="Last.") as client:
        text = client.instructions()
    contains(text, "host0.test", "and 484 more", "Last.")
    assert len(text) < 2000


@test
def the_model_hears_of_a_review():
    os.mkdir("w")
    with Client("--workspace", "w") as control, Client("--workspace", "w", "--review") as client:
        assert "under review" not in control.instructions()
        contains(client.instructions(), "under review")


main()
