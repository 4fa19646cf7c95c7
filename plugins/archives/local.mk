plugin_LTLIBRARIES += archives.la
archives_la_SOURCES = plugins/archives/archives.c
archives_la_CPPFLAGS = $(AM_CPPFLAGS) $(ARCHIVE_CFLAGS) $(ZLIB_CFLAGS) $(ZSTD_CFLAGS)
archives_la_LIBADD = $(PLUGIN_LIBADD) $(ARCHIVE_LIBS) $(ZLIB_LIBS) $(ZSTD_LIBS)
archives_la_LDFLAGS = $(PLUGIN_LDFLAGS)
