plugin_LTLIBRARIES += serve.la
serve_la_SOURCES = \
	plugins/serve/api-control.c plugins/serve/api-filesystem.c plugins/serve/api-interpreter.c plugins/serve/api-mcp.c \
	plugins/serve/api-ports.c plugins/serve/api-process.c plugins/serve/api-tools.c plugins/serve/api-transfer.c \
	plugins/serve/api-watch.c plugins/serve/arguments.c plugins/serve/audit.c plugins/serve/box.c plugins/serve/box.h \
	plugins/serve/cell-lines.c plugins/serve/cell-lines.h plugins/serve/cell-stream.c plugins/serve/cell-stream.h \
	plugins/serve/clients.c plugins/serve/http.c plugins/serve/http.h plugins/serve/narrow.c \
	plugins/serve/process.c plugins/serve/process.h plugins/serve/reply.c plugins/serve/routes.c plugins/serve/download.c \
	plugins/serve/serve.c plugins/serve/server.h plugins/serve/settings.c plugins/serve/shares.c \
	plugins/serve/support.c plugins/serve/templates.c plugins/serve/tunnel.c \
	plugins/serve/files.c plugins/serve/files.h plugins/common/connect.c plugins/common/connect.h
serve_la_SOURCES += \
	plugins/serve/api-list.c plugins/serve/api-snapshots.c plugins/serve/api-volume-files.c plugins/serve/api-volumes.c \
	plugins/serve/box-open.c plugins/serve/box-record.c plugins/serve/call-box.c plugins/serve/catalog.c \
	plugins/serve/lifecycle.c plugins/serve/recipes.c plugins/serve/recipes.h plugins/serve/state.c \
	plugins/serve/state.h plugins/serve/tenants.c
serve_la_SOURCES += \
	plugins/serve/api-builds.c plugins/serve/api-observe.c plugins/serve/api-secrets.c plugins/serve/api-templates.c \
	plugins/serve/build.c plugins/serve/build.h plugins/serve/commands.c plugins/serve/commands.h \
	plugins/serve/metadata.c plugins/serve/network.c plugins/serve/usage.c plugins/serve/usage.h
serve_la_SOURCES += plugins/serve/api-health.c plugins/serve/api-status.c plugins/serve/quotas.c
serve_la_SOURCES += plugins/serve/call-catalog.c plugins/serve/volume-store.c
serve_la_SOURCES += plugins/serve/frames.c plugins/serve/idempotency.c
serve_la_SOURCES += plugins/serve/forward.c plugins/serve/forward.h
serve_la_SOURCES += \
	plugins/serve/replica-create.c plugins/serve/replica-link.c plugins/serve/replica-lists.c \
	plugins/serve/replica-pass.c plugins/serve/replica-templates.c plugins/serve/replicas.c plugins/serve/replicas.h
serve_la_CPPFLAGS = $(AM_CPPFLAGS) $(MICROHTTPD_CFLAGS) $(GNUTLS_CFLAGS) $(CURL_CFLAGS) $(ZLIB_CFLAGS)
serve_la_LIBADD = $(PLUGIN_LIBADD) $(MICROHTTPD_LIBS) $(GNUTLS_LIBS) $(CURL_LIBS) $(ZLIB_LIBS)
serve_la_LDFLAGS = $(PLUGIN_LDFLAGS)

# The programs that run inside are built in, so that they reach a sandbox on any backend.
serve_inside = plugins/serve/inside/watch.py plugins/serve/inside/copy.sh plugins/serve/inside/sudo.sh
serve_page = plugins/serve/page/index.html plugins/serve/page/status.css plugins/serve/page/status.js
BUILT_SOURCES += $(serve_inside:=.inc) $(serve_page:=.inc)
EXTRA_DIST += $(serve_inside) $(serve_page)
dist_conf_DATA += conf/cordon-serve.service

plugins/serve/inside/%.inc: plugins/serve/inside/%
	$(AM_V_GEN)$(MKDIR_P) $(@D) && od -An -v -td1 $< | sed 's/[0-9][0-9]*/&,/g' >$@

plugins/serve/page/%.inc: plugins/serve/page/%
	$(embed_conf)
