TESTS += tests/images/roots.t tests/images/registries.t tests/images/dry-run.t tests/images/packages.t
SANITIZED_TESTS += tests/images/dry-run.t
