check_PROGRAMS += tests/core/properties
tests_core_properties_SOURCES = tests/core/properties.c core/sandbox/capture.c
tests_core_properties_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/tests/lib
tests_core_properties_LDADD = libutil.la libcordon.la $(CJSON_LIBS)
tests_core_properties_LDFLAGS = -no-install

core_tests = tests/core/properties tests/core/command.t tests/core/config.t tests/core/files.t tests/core/library.t \
	tests/core/plugins.t tests/core/streams.t
TESTS += tests/core/runtimes.t tests/core/manual.t tests/core/faults.t tests/core/conformance.t tests/core/kernel.t tests/core/limits.t \
	$(core_tests)
SANITIZED_TESTS += $(core_tests)

