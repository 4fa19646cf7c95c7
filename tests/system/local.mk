# Too slow for every change: real workloads, every fault, another kernel, arm64, and each way to install. Needs root.
SYSTEM_TESTS = $(sort $(basename $(notdir $(wildcard $(srcdir)/tests/system/*.t))))
check-system: stage dist
	$(AM_TESTS_ENVIRONMENT) prove -v --exec '' $(SYSTEM_TESTS:%=$(abs_srcdir)/tests/system/%.t)

.PHONY: check-system
