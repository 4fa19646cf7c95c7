cordoninclude_HEADERS += core/include/cordon/archives.h core/include/cordon/files.h core/include/cordon/named.h
libcordon_la_SOURCES += \
	core/workspace/accounts.c core/workspace/archive.c core/workspace/archive.h core/workspace/area.c \
	core/workspace/area.h core/workspace/changes.c core/workspace/clone.c core/workspace/copy.c \
	core/workspace/direct-walk.c core/workspace/direct-write.c core/workspace/direct.c core/workspace/files.c \
	core/workspace/dry-run-changes.c core/workspace/dry-run.c core/workspace/dry-run.h \
	core/workspace/identity.c core/workspace/item.c core/workspace/keys.c core/workspace/life.c \
	core/workspace/manifest-entries.c core/workspace/manifest-environment.c core/workspace/manifest.c \
	core/workspace/manifest.h core/workspace/named.c core/workspace/progress.c core/workspace/script.c \
	core/workspace/automaton.c core/workspace/automaton.h core/workspace/cursor.c \
	core/workspace/pattern.c core/workspace/pattern.h core/workspace/search.h \
	core/workspace/script.h core/workspace/search.c core/workspace/seed.c core/workspace/snapshot.c \
	core/workspace/snapshot.h core/workspace/store.c core/workspace/store.h core/workspace/stream-read.c \
	core/workspace/stream-write.c core/workspace/workspace.h
cordon_SOURCES += core/cli/prune.c core/cli/workspace.c core/cli/workspace.h
