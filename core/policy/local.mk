BUILT_SOURCES += conf/host-groups.inc
dist_conf_DATA += conf/host-groups.json

# The same objects go into both libraries, so that a run loads no further one.
policy_sources = \
	core/policy/address.c core/policy/build.c core/policy/ceiling.c core/policy/decision.c core/policy/host.c core/policy/keys.c \
	core/policy/match.c core/policy/narrow.c core/policy/policy.h core/policy/reach.c core/policy/route.c core/policy/tools.c
libcordon_la_SOURCES += $(policy_sources)

lib_LTLIBRARIES += libcordon-policy.la
libcordon_policy_la_SOURCES = $(policy_sources) core/base/error.c
libcordon_policy_la_LIBADD = libbase.la $(CJSON_LIBS)
libcordon_policy_la_LDFLAGS = $(AM_LDFLAGS) -version-info 1:0:1 -export-symbols-regex '^cordon_' $(NO_UNDEFINED)
pkgconfig_DATA += cordon-policy.pc
EXTRA_DIST += core/cordon-policy.pc.in
