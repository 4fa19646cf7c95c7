TESTS += tests/state/named.t tests/state/dry-run.t tests/state/manifests.t tests/state/format-1.t
SANITIZED_TESTS += tests/state/dry-run.t tests/state/manifests.t
TESTS += tests/state/out.t tests/state/review.t
SANITIZED_TESTS += tests/state/out.t tests/state/review.t
TESTS += tests/state/caches.t
TESTS += tests/state/buckets.t
