# What the host does alike for every guest. It is portable, and part of the kit.
libbase_la_SOURCES += backends/client/accounts.c backends/client/answers.c backends/client/client.h \
	backends/client/listening.c backends/client/verdict.c backends/guest/setup.c backends/guest/setup.h backends/guest/wire.h
