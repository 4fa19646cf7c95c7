#!/usr/bin/python3
"""A pool of 50 sandboxes on a real cluster of two nodes."""
import collections
import os
import sys
from concurrent.futures import ThreadPoolExecutor

HERE = os.path.dirname(os.path.realpath(__file__))
sys.path[:0] = HERE + "/../lib", HERE + "/../kubernetes", HERE + "/../python"
import cluster
from installed import cordon
from tap import USER, equal, main, test, wait_until

SIZE = 50
space = cluster.Namespace(cluster.start(), "pool")


@test(users=[USER], seconds=1200)
def fifty_sandboxes_spread_over_both_nodes():
    # The nodes share this machine's processors, so fifty pods at once start slowly.
    with cordon.Pool(SIZE, **space.settings(timeout="2m")) as pool, ThreadPoolExecutor(SIZE) as threads:
        boxes = list(threads.map(lambda _: pool.take(), range(SIZE)))
        results = threads.map(lambda box: box.run(["sh", "-c", "ls; id -u | tee mark"]), boxes)
        users = [int(result.stdout) for result in results]
        nodes = {pod["spec"]["securityContext"]["runAsUser"]: pod["spec"].get("nodeName") for pod in space.list()}
        counts = collections.Counter(nodes[user] for user in users)
        equal(set(counts), {"node1", "node2"})
        assert min(counts.values()) >= SIZE * 0.4, counts
        list(threads.map(lambda box: box.close(), boxes))
    wait_until(lambda: not space.list())


main()
