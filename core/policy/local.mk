cordon_SOURCES += core/cli/policy.c
cordoninclude_HEADERS += core/include/cordon/policy.h
