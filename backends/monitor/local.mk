if LINUX
# What `gvisor` and `vm` share.
noinst_LTLIBRARIES += libmonitor.la
libmonitor_la_SOURCES = backends/monitor/monitor.c backends/monitor/monitor.h
libmonitor_la_LIBADD = liblinux.la libstream.la
endif
