libcordon_la_SOURCES += core/workspace/keys.c
cordon_SOURCES += core/cli/workspace.c
cordoninclude_HEADERS += core/include/cordon/files.h
