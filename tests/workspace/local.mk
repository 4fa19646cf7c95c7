TESTS += tests/workspace/files.t tests/workspace/named.t tests/workspace/manifests.t
SANITIZED_TESTS += tests/workspace/manifests.t
