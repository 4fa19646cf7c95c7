libcordon_la_SOURCES += core/tools/keys.c
cordon_SOURCES += core/cli/tools.c
