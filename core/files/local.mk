libcordon_la_SOURCES += \
	core/files/archive.c core/files/archive.h core/files/changes.c core/files/copy-guard.c core/files/copy.c core/files/cursor.c \
	core/files/direct-walk.c core/files/direct-write.c core/files/direct.c core/files/file-tree.c \
	core/files/file-tree.h core/files/files.c core/files/git-credentials.c core/files/identity.c core/files/item.c core/files/script.c \
	core/files/script.h core/files/stand-in.c core/files/stream-read.c core/files/stream-write.c \
	\
	core/files/cursor.h core/files/item.h core/files/plain-path.c core/files/plain-path.h \
	core/files/resolve.c \
	core/files/as-command.c core/files/describe.c core/files/workspace.c core/files/workspace.h
libcordon_la_SOURCES += core/files/attributes.c
libcordon_la_SOURCES += core/files/user-attributes.c
libcordon_la_SOURCES += core/files/paired-write.c
