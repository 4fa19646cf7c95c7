TESTS += tests/kit/macos.t tests/kit/conform.t tests/kit/examples.t tests/kit/seatbelt.t tests/kit/conf.t \
	tests/kit/abi.t tests/kit/structure.t tests/kit/callers.t
SANITIZED_TESTS += tests/kit/conform.t tests/kit/callers.t
