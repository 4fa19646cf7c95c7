#!/usr/bin/python3
"""The sample configs, the JSON Schema and the page of keys, against the parser."""
import ctypes
import json
import os
import re
import subprocess
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import jsonschema
from manual import PAGES
from tap import BUILD, CORDON, PREFIX, SOURCE, USER, data, equal, host, main, result, test, write

sys.path.insert(0, str(PREFIX / "share/cordon/python"))
import cordon

CONF = PREFIX / "share/cordon/conf"
SCHEMA = json.loads((CONF / "config.schema.json").read_text())
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)
KEYS = host(BUILD / "conf/schema/list-keys")
FRESH = host(SOURCE / "conf/schema/make-schema", input=KEYS)
OPTIONS = SCHEMA["properties"]["backends"]["properties"]
INSTALLED = [name for name in OPTIONS if (PREFIX / f"lib/cordon/{name}.so").exists()]
FIX = "list them in conf/schema/notes.json, and run `make schema` in the build directory"

# The parser's words for a value of the wrong shape, as opposed to one that fails a further check of its key's.
SHAPE = re.compile(
    r"expected (text in|a path,|an object|a duration|a size|a whole number|a number|\w+(, \w+)* or \w+, not)|key"
)
VALUES = [
    True,
    8,
    0.5,
    -1,
    "",
    "8",
    "30s",
    "1.5 GiB",
    "5 parsecs",
    "all",
    "never",
    [],
    ["8"],
    [[]],
    {},
    {"zzzzzzzz": 1},
]


def option_complaint(backend, options):
    """The last key is unknown, so the backend stops there at the latest, and contacts nothing."""
    try:
        cordon.Sandbox(backend=backend, backends={backend: {**options, "zzzzzzzz": 1}}, config=False)
    except cordon.Error as error:
        return error.message
    raise AssertionError(f"{backend} took an unknown option")


def places(key, wrap):
    """For each key at any depth, a function that makes a config with a value there."""
    yield wrap
    needed = {name: "a" for name, member in key["keys"].items() if member["required"]}
    for name, member in key["keys"].items():
        yield from places(member, lambda value, name=name: wrap({**needed, name: value}))
    if key["type"] == "map":
        yield from places(key["each"], lambda value: wrap({"name": value}))


def leaves(key, place):
    """The dotted name of each key that has none beneath it."""
    inner = {"NAME": key["each"]} if key["type"] == "map" else key["keys"]
    if not inner:
        yield place
    for name, member in inner.items():
        yield from leaves(member, f"{place}.{name}".lstrip("."))


@test(users=[USER])
def the_schema_is_up_to_date():
    assert json.loads(FRESH) == SCHEMA, "a key table has changed; run `make schema` in the build directory"
    jsonschema.Draft202012Validator.check_schema(SCHEMA)


@test(users=[USER])
def the_page_of_keys_is_up_to_date():
    fresh = host(SOURCE / "conf/schema/make-keys", input=FRESH)
    assert fresh.strip() == PAGES["docs/keys.md"].strip(), "run `make schema` in the build directory"


@test(users=[USER])
def the_page_of_keys_lists_every_key():
    """A key has a row, or it is a member in the type of the row above it."""
    types = dict(re.findall(r"^\| `([^`]+)`[^|]*\| `([^`]+)`", PAGES["docs/keys.md"], re.M))

    def is_listed(key):
        parents = [parent for parent in types if key.startswith(f"{parent}.")]
        return key in types or any(key.split(".")[-1] in re.findall(r"\w+", types[parent]) for parent in parents)

    keys = set(leaves(json.loads(KEYS), "")) - {"$schema", "backends.NAME", "plugins.NAME"}
    for section in "backends", "plugins":
        for plugin, options in SCHEMA["properties"][section]["properties"].items():
            keys |= {f"{section}.{plugin}.{name}" for name in options["properties"] if name.islower()}
    assert len(keys) > 100 and not is_listed("limits.zzzz") and not is_listed("paths.read.zzzz")
    assert not (missing := [key for key in keys if not is_listed(key)]), f"{missing}; {FIX}"


@test(users=[USER])
def each_flag_on_the_page_of_keys_exists():
    flags = set(re.findall(r", `(--[\w-]+)` \|", PAGES["docs/keys.md"]))
    shown = host(CORDON, "run", "--help") + host(CORDON, "snapshot", "--help")
    assert len(flags) > 30
    equal(flags - set(shown.split()), set())


@test(users=[USER])
def the_schema_and_the_parser_agree_on_every_key():
    library, counts = cordon._abi.lib, [0, 0]
    for wrap in list(places(json.loads(KEYS), lambda value: value))[1:]:
        for config in map(wrap, VALUES):
            made, error = library.config_new(), cordon._abi.SandboxError()
            refused = library.config_add_json(made, json.dumps(config).encode(), None, ctypes.byref(error)) < 0
            library.config_free(made)
            valid = VALIDATOR.is_valid(config)
            assert not (refused and SHAPE.search(error.message.decode())) if valid else refused, (config, error.message)
            counts[valid] += 1
    assert min(counts) > 200, counts
    assert VALIDATOR.is_valid({"tools": {"requireSandbox": "*"}}) and not VALIDATOR.is_valid({"runAs": 1})


@test(users=[USER], each=INSTALLED)
def they_agree_on_each_backends_options(backend):
    names = [name for name in OPTIONS[backend]["properties"] if name.islower()]
    known = re.search(r"the keys here are (.*)|nothing can be set", option_complaint(backend, {}))
    assert sorted(names) == sorted(known[1].split(", ") if known[1] else []), f"{known[0]}; {FIX}"
    for options in ({name: value} for name in names for value in VALUES):
        taken = f"{backend}.zzzzzzzz" in option_complaint(backend, options)
        equal((options, VALIDATOR.is_valid({"backends": {backend: options}})), (options, taken))


@test(users=[USER])
def they_agree_on_the_servers_options():
    def complaint(options):
        config = write("config.json", {"plugins": {"serve": {**options, "zzzzzzzz": 1}}})
        return subprocess.run([CORDON, "serve", "--config", config], capture_output=True, text=True).stderr

    names = [name for name in SCHEMA["properties"]["plugins"]["properties"]["serve"]["properties"] if name.islower()]
    known = re.search("the keys here are (.*)", complaint({}))
    assert sorted(names) == sorted(known[1].split(", ")), f"{known[0]}; {FIX}"
    for options in ({name: value} for name in names for value in (True, 8, "30s", "1G")):
        equal(
            (options, VALIDATOR.is_valid({"plugins": {"serve": options}})), (options, "zzzzzzzz" in complaint(options))
        )


@test(users=[USER])
def each_backend_has_a_sample_and_a_place_in_the_schema():
    equal({path.stem for path in (CONF / "samples").iterdir()}, set(OPTIONS))
    equal({each["name"] for each in data("backends")["backends"]}, set(INSTALLED))


@test(users=[USER], each=OPTIONS)
def a_sample_is_valid_also_with_its_comments_taken_up(backend):
    path = CONF / f"samples/{backend}.json"
    for text in path.read_text(), re.sub(r'(?m)^( +)// (?="\w+":)', r"\1", path.read_text()):
        assert "settings" in data("config", "--config", write("sample.json", text))
        config = json.loads(re.sub(r'("(?:[^"\\]|\\.)*")|//.*', lambda found: found[1] or "", text))
        VALIDATOR.validate(config)
    if backend in ("namespace", "bwrap", "landlock", "process", "seatbelt"):
        equal(result("true", "--config", path)["backend"], "namespace" if backend == "seatbelt" else backend)


main()
