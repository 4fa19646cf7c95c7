#!/usr/bin/python3
"""Go's prebuilt net/http, which is too slow to build for every change."""
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from projects import CURRENT
from tap import USER, cordon, data, equal, main, need, test

# It serves and fetches a page, and then counts the packages that a build of net/http would have to compile.
CODE = """package main
import ("fmt"; "io"; "net/http"; "net/http/httptest"; "os/exec"; "strings")
func main() {
    page := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "page") }
    server := httptest.NewServer(http.HandlerFunc(page))
    reply, _ := http.Get(server.URL)
    body, _ := io.ReadAll(reply.Body)
    stale, problem := exec.Command("go", "list", "-deps", "-f", "{{if .Stale}}x{{end}}", "net/http").Output()
    fmt.Println(string(body), strings.Count(string(stale), "x"), problem)
}"""


@test(users=[USER], seconds=900)
def only_the_users_package_is_compiled():
    need(CURRENT / "go")
    os.environ["PATH"] = f"{CURRENT}:{os.environ['PATH']}"
    for _ in range(2):
        done = cordon("run", "--compile-timeout", "400s", "--lang", "go", "-c", CODE, timeout=500)
        equal((done.stdout, done.stderr), ("page 0 <nil>\n", ""))
    (entry,) = data("ls")["caches"]
    equal((entry["kind"], entry["language"], entry["size"] > 20 << 20), ("prebuilt", "go", True))


main()
