# Static helpers that several plugins link. libhttp.la loads libcurl at its first call, so it is not linked here.
noinst_LTLIBRARIES += libhttp.la
libhttp_la_SOURCES = plugins/common/http-client.c plugins/common/http-client.h plugins/common/http-json.c
libhttp_la_CPPFLAGS = $(AM_CPPFLAGS) $(CURL_CFLAGS)

noinst_LTLIBRARIES += libjournal.la
libjournal_la_SOURCES = \
	plugins/common/journal-service.c plugins/common/journal.c plugins/common/journal.h plugins/common/wrapper-log.c plugins/common/wrapper-log.h

libbase_la_SOURCES += plugins/common/image-variables.h plugins/common/setting.c plugins/common/setting.h
libbase_la_SOURCES += plugins/common/inside.c plugins/common/inside.h
# An object that leaves the list would otherwise stay in the archive of an earlier build.
EXTRA_libbase_la_DEPENDENCIES = $(srcdir)/plugins/common/local.mk
