check_PROGRAMS += tests/policy/decisions tests/policy/inspection
tests_policy_decisions_SOURCES = tests/policy/decisions.c
tests_policy_decisions_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/tests/lib
tests_policy_decisions_LDADD = libcordon-policy.la
tests_policy_decisions_LDFLAGS = -no-install

tests_policy_inspection_SOURCES = tests/policy/inspection.c plugins/egress/inspect.c plugins/egress/inspect-http.c
tests_policy_inspection_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/tests/lib
tests_policy_inspection_LDADD = libutil.la libcordon-policy.la
tests_policy_inspection_LDFLAGS = -no-install

policy_tests = tests/policy/decisions tests/policy/inspection tests/policy/egress.t tests/policy/audit.t
TESTS += tests/policy/clients.t tests/policy/load.t tests/policy/embedding.t $(policy_tests)
SANITIZED_TESTS += $(policy_tests)
