plugin_LTLIBRARIES += egress.la
egress_la_SOURCES = \
	plugins/egress/ask.c plugins/egress/connection.c plugins/egress/control.c plugins/egress/headers.c plugins/egress/dial.c plugins/egress/egress.c \
	plugins/egress/egress.h plugins/egress/forward.c plugins/egress/inspect-http.c plugins/egress/inspect.c plugins/egress/inspect.h \
	plugins/egress/listeners.c plugins/egress/names.c plugins/egress/proxy.c plugins/egress/report.c plugins/egress/secrets.c \
	plugins/egress/socks.c plugins/egress/tunnel.c plugins/egress/upstream.c
egress_la_LIBADD = libjournal.la $(PLUGIN_LIBADD)
egress_la_LDFLAGS = $(PLUGIN_LDFLAGS)
