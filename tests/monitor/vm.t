#!/usr/bin/python3
"""The `vm` backend, on a real QEMU and Debian's kernel, emulated."""
import os
import shutil
import sys
import time
from pathlib import Path

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
import egress_suite
import engine
import file_suite
import monitor_suite
from manual import check_guarantees
from microvm import KERNEL, flags
from tap import ROOT, USER, conform, data, equal, host, main, refused, sh, test, write

once = test(users=[USER])


@test(users=[ROOT], seconds=900)
def every_claim_is_proved():
    claimed = next(row["enforces"] for row in data("backends", *flags())["backends"] if row["name"] == "vm")
    proved = conform("vm", *flags())
    # tests/system/microvm.t has the network's control. On a busy machine, the other has none.
    equal(set(claimed) - proved - {"network", "cpus"}, set())
    check_guarantees("vm", set(claimed))


@once
def each_copy_of_a_boot_has_its_own_randomness_and_the_time():
    script = "date +%s; od -An -N16 -tx1 /dev/urandom; cat /proc/sys/kernel/random/boot_id"
    first, second = (sh(script, *flags()) for _ in range(2))
    equal(second.stderr, "")
    assert abs(int(second.stdout.split()[0]) - time.time()) < 10
    equal(set(first.stdout.splitlines()[1:]) & set(second.stdout.splitlines()[1:]), set())


@test(users=[USER], seconds=300)
def files_work():
    """On busybox, whose programs start several times quicker under emulation."""
    host("tar", "-xf", write("tree.tar", engine.busybox_tree()), "-C", os.path.dirname(write("root/note", "")))
    equal(file_suite.run(*flags(), "--image", "./root"), "tar")


@test(users=[USER], each=["allowed_hosts_are_reached", "a_secret_reaches_its_host"])
def egress_works(check):
    egress_suite.run(check, *flags())


@once
def an_images_loader_never_runs_outside():
    monitor_suite.an_images_loader_never_runs_outside(*flags())


@once
def it_never_emulates_unasked_and_names_what_it_lacks():
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        refused(flags(accelerator=None), "/dev/kvm", "'emulate'")
    refused(flags(accelerator="hvf"), "'hvf'")
    refused(flags(kernel="/absent"), "backends.vm.kernel", "No such file")
    refused(flags(kernel=shutil.copy(KERNEL, os.getcwd())), "has no module virtio_ring")


@once
def a_kernel_that_does_not_boot_is_an_error_and_leaves_no_entry():
    os.symlink(Path(KERNEL).parents[1] / "lib", "lib")
    broken = write(f"boot/{Path(KERNEL).name}", "no kernel")
    before = data("prune", "machines", "--dry-run", *flags())["entries"]
    refused(flags(kernel=broken), "QEMU has ended", "kernel")
    equal(data("prune", "machines", "--dry-run", *flags())["entries"], before)


@test(users=[ROOT])
def a_kvm_that_never_boots_is_named():
    """A QEMU that does nothing stands in, so that this is the same on every machine."""
    if not os.path.exists("/dev/kvm"):
        refused(flags(accelerator="kvm"), "/dev/kvm", "No such file")
        return
    stand_in = write("qemu/bin/qemu-system-x86_64", "#!/bin/sh\ntest -w /dev/kvm && exec sleep 60\n", 0o755)
    os.environ["PATH"] = f"{os.path.dirname(stand_in)}:{os.environ['PATH']}"
    refused(flags(accelerator="kvm"), "did not boot within 10 s under KVM", "'emulate'")
    equal(list(Path("/dev").glob(".cordon-*")), [])


main()
