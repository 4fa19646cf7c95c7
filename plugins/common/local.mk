# Static helpers that several plugins link. A user of libhttp.la adds $(CURL_CFLAGS) only if it calls libcurl itself.
noinst_LTLIBRARIES += libhttp.la
libhttp_la_SOURCES = plugins/common/http-client.c plugins/common/http-client.h
libhttp_la_CPPFLAGS = $(AM_CPPFLAGS) $(CURL_CFLAGS)
libhttp_la_LIBADD = $(CURL_LIBS)
