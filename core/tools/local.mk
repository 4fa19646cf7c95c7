cordoninclude_HEADERS += core/include/cordon/pool.h core/include/cordon/tools.h
libutil_la_SOURCES += core/util/thread.c core/util/thread.h
libcordon_la_SOURCES += core/tools/keys.c core/tools/pool.c
cordon_SOURCES += core/cli/tools.c
