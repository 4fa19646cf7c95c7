check_PROGRAMS += tests/serve/properties
tests_serve_properties_SOURCES = tests/serve/properties.c plugins/common/connect.c plugins/serve/cell-lines.c \
	plugins/serve/support.c
tests_serve_properties_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/tests/lib $(GNUTLS_CFLAGS)
tests_serve_properties_LDADD = libbase.la libcordon.la $(CJSON_LIBS) $(GNUTLS_LIBS)
tests_serve_properties_LDFLAGS = -no-install

TESTS += tests/serve/clients.t tests/serve/policy.t tests/serve/tools.t tests/serve/guards.t tests/serve/properties
TESTS += tests/serve/files.t tests/serve/state.t tests/serve/api.t tests/serve/tenants.t
TESTS += tests/serve/replicas.t
SANITIZED_TESTS += tests/serve/files.t tests/serve/guards.t tests/serve/properties
