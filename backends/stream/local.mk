# The host's side of a guest behind a byte stream. It is part of the kit.
noinst_LTLIBRARIES += libstream.la
libstream_la_SOURCES = backends/guest/frames.h backends/guest/mux-channel.c backends/guest/mux.c backends/guest/mux.h \
	backends/stream/carrier.c backends/stream/carrier.h backends/stream/execute.c backends/stream/greet.c \
	backends/stream/program.c backends/stream/program.h backends/stream/sockets.c backends/stream/start.c backends/stream/stream.h
