# Helpers that the library, the command and the plugins each link statically.
noinst_LTLIBRARIES += libbase.la
libbase_la_SOURCES = \
	core/base/arena.c core/base/arena.h core/base/ascii.h core/base/base64.c core/base/base64.h core/base/buffer.c \
	core/base/buffer.h core/base/capture.c core/base/capture.h core/base/environment.c core/base/environment.h \
	core/base/error.h core/base/handles.h core/base/image-name.h core/base/io.c core/base/io.h core/base/json-message.c \
	core/base/json-message.h core/base/json-read.c core/base/json-write.c core/base/json.h core/base/path.c \
	core/base/path.h core/base/percent.h core/base/roots.h core/base/quantity.c core/base/quantity.h core/base/schema.c \
	core/base/schema.h core/base/scope.h core/base/system.h core/base/text.c core/base/text.h core/base/thread.c \
	core/base/thread.h core/base/tree.c core/base/tree.h core/base/utf16.c core/base/utf16.h
libbase_la_SOURCES += core/base/json-edit.c core/base/sink.c core/base/sink.h core/base/socket.c core/base/socket.h
libbase_la_SOURCES += core/base/timer.c core/base/timer.h
if LINUX
libbase_la_SOURCES += core/base/system-linux.c
else
libbase_la_SOURCES += core/base/system-darwin.c
endif

libcordon_la_SOURCES += core/base/error.c
