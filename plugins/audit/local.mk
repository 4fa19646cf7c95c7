noinst_LTLIBRARIES += libwrapperlog.la
libwrapperlog_la_SOURCES = plugins/common/wrapper-log.c plugins/common/wrapper-log.h

plugin_LTLIBRARIES += audit.la
audit_la_SOURCES = plugins/audit/audit.c
audit_la_LIBADD = libwrapperlog.la $(PLUGIN_LIBADD)
audit_la_LDFLAGS = $(PLUGIN_LDFLAGS)
