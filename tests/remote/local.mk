check_PROGRAMS += tests/remote/properties
tests_remote_properties_SOURCES = tests/remote/properties.c plugins/common/connect.c plugins/serve/cell.c \
	plugins/serve/support.c
tests_remote_properties_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/tests/lib $(GNUTLS_CFLAGS)
tests_remote_properties_LDADD = libutil.la libcordon.la $(CJSON_LIBS) $(GNUTLS_LIBS)
tests_remote_properties_LDFLAGS = -no-install

TESTS += tests/remote/backend.t tests/remote/clients.t tests/remote/guards.t tests/remote/policy.t \
	tests/remote/tools.t tests/remote/properties
SANITIZED_TESTS += tests/remote/guards.t tests/remote/properties
