lib_LTLIBRARIES += libcordon.la
libcordon_la_SOURCES =
libcordon_la_LIBADD = libbase.la $(CJSON_LIBS)
libcordon_la_LDFLAGS = $(AM_LDFLAGS) -version-info 1:0:1 -export-symbols-regex '^cordon_' $(NO_UNDEFINED)

pkgconfig_DATA += cordon.pc
EXTRA_DIST += core/cordon.pc.in

include core/include/local.mk
include core/base/local.mk
include core/process/local.mk
include core/policy/local.mk
include core/config/local.mk
include core/loader/local.mk
include core/host/local.mk
include core/sandbox/local.mk
include core/files/local.mk
include core/runtimes/local.mk
include core/contexts/local.mk
include core/state/local.mk
include core/running/local.mk
include core/features/local.mk
include core/cli/local.mk
include core/python/local.mk
include core/node/local.mk
