check_PROGRAMS += tests/stream/mux
tests_stream_mux_SOURCES = tests/stream/mux.c
tests_stream_mux_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/tests/lib
tests_stream_mux_LDADD = libstream.la libbase.la libcordon.la $(CJSON_LIBS)
tests_stream_mux_LDFLAGS = -no-install

TESTS += tests/stream/ssh.t tests/stream/faults.t tests/stream/mux
SANITIZED_TESTS += tests/stream/faults.t tests/stream/mux
