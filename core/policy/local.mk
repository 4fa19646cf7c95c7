cordon_SOURCES += core/cli/policy.c
