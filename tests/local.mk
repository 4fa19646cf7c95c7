# Tests and benchmarks use an installed tree, under a prefix that the build never saw.
stage: all
	$(AM_V_GEN)rm -rf stage.new && \
	$(MAKE) $(AM_MAKEFLAGS) -s install DESTDIR='$(abs_builddir)/stage.new' >stage.log 2>&1 && \
	rm -rf stage && mv 'stage.new$(prefix)' stage && rm -rf stage.new || { cat stage.log; exit 1; }

check_DATA = stage
TEST_EXTENSIONS = .t
LOG_DRIVER = env AM_TAP_AWK='$(AWK)' $(SHELL) $(top_srcdir)/build-aux/tap-driver.sh --comments
T_LOG_DRIVER = $(LOG_DRIVER)
# GCC 12's LeakSanitizer can crash at exit if it tracks the thread storage of plugins.
AM_TESTS_ENVIRONMENT = export CORDON_BUILD='$(abs_builddir)' CORDON_SANITIZE='$(SANITIZE)' PYTHONDONTWRITEBYTECODE=1 \
	LSAN_OPTIONS=intercept_tls_get_addr=0:print_suppressions=0 DOCKER_HOST='unix://$(abs_builddir)/no-engine';

# Those that are quick enough to run a second time, under the sanitizers.
SANITIZED_TESTS =
check-sanitized:
	$(MAKE) $(AM_MAKEFLAGS) check TESTS='$(SANITIZED_TESTS)'

# What `./quickstart test` runs, in about a minute. They use only the packages of tests/lib/packages.quick.
# These run on any system,
QUICK_TESTS = tests/ports/first-run.t $(filter-out %.t,$(TESTS))
# these on any Linux, even in a default container,
QUICK_LINUX_TESTS = tests/abi/structure.t tests/landlock/landlock.t
# and these where user namespaces are allowed.
QUICK_NAMESPACE_TESTS = \
	tests/state/review.t tests/process/streams.t tests/intercept/secrets.t tests/serve/guards.t tests/cli/command.t \
	tests/mcp/protocol.t tests/search/search.t tests/host/grants.t tests/loader/plugins.t tests/state/dry-run.t \
	tests/python/sandbox.t tests/tools/tools.t tests/tools/diffs.t tests/tools/patch.t tests/cli/manual.t \
	tests/config/config.t tests/config/env-file.t tests/sandbox/command.t tests/linux/egress.t tests/abi/abi.t \
	tests/docker/client.t tests/policy/embedding.t

# For ./quickstart, which has staged the tree.
list-tests:
	@echo $($(LIST))
check-files: $(check_PROGRAMS)
	$(MAKE) $(AM_MAKEFLAGS) -o stage check-TESTS

# One at a time, and best on an idle machine. BENCHMARKS=NAME picks one.
BENCHMARKS = $(filter-out packages,$(sort $(basename $(notdir $(wildcard $(srcdir)/tests/bench/*.bench)))))
bench: stage
	@$(AM_TESTS_ENVIRONMENT) for name in $(BENCHMARKS); do $(srcdir)/tests/bench/$$name.bench || exit; done

clean-local: clean-fuzz
	rm -rf stage stage.log

.PHONY: stage check-sanitized list-tests check-files bench
EXTRA_DIST += tests

# The longest comes first, so that it does not run alone at the end.
include tests/monitor/local.mk
include tests/everyday/local.mk
include tests/abi/local.mk
include tests/agent/local.mk
include tests/audit/local.mk
include tests/base/local.mk
include tests/cli/local.mk
include tests/config/local.mk
include tests/conform/local.mk
include tests/contexts/local.mk
include tests/docker/local.mk
include tests/e2b/local.mk
include tests/egress/local.mk
include tests/files/local.mk
include tests/fuzz/local.mk
include tests/host/local.mk
include tests/images/local.mk
include tests/intercept/local.mk
include tests/kubernetes/local.mk
include tests/landlock/local.mk
include tests/linux/local.mk
include tests/loader/local.mk
include tests/mcp/local.mk
include tests/node/local.mk
include tests/packages/local.mk
include tests/policy/local.mk
include tests/ports/local.mk
include tests/process/local.mk
include tests/python/local.mk
include tests/running/local.mk
include tests/runtimes/local.mk
include tests/sandbox/local.mk
include tests/search/local.mk
include tests/seatbelt/local.mk
include tests/serve/local.mk
include tests/state/local.mk
include tests/stream/local.mk
include tests/system/local.mk
include tests/tools/local.mk
