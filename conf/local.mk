# The tables are built in, so that a run reads no file of Cordon's.
BUILT_SOURCES += conf/runtimes.inc conf/toolchains.inc conf/system.inc conf/node-imports.inc
EXTRA_DIST += conf/node-imports.cjs
dist_conf_DATA += conf/runtimes.json conf/toolchains.json conf/system.json

embed_conf = $(AM_V_GEN)$(MKDIR_P) $(@D) && od -An -v -td1 $< | sed 's/[0-9][0-9]*/&,/g' >$@
conf/%.inc: conf/%.json
	$(embed_conf)
conf/%.inc: conf/%.cjs
	$(embed_conf)

# Files that are written beside code in a sandbox.
runtime_helpers = \
	conf/helpers/CordonCompiler.java conf/helpers/flush.c conf/helpers/flush.cjs conf/helpers/flush.rb \
	conf/helpers/pip-roots.py conf/helpers/sitecustomize.py conf/helpers/warm.cjs conf/helpers/warm.rb conf/helpers/warm.py \
	conf/helpers/warm_copy.py conf/helpers/warm_save.py
BUILT_SOURCES += $(runtime_helpers:=.inc)
EXTRA_DIST += $(runtime_helpers)
conf/helpers/%.inc: conf/helpers/%
	$(embed_conf)

dist_conf_DATA += conf/config.schema.json
samplesdir = $(confdir)/samples
dist_samples_DATA = \
	conf/samples/bwrap.json conf/samples/docker.json conf/samples/e2b.json conf/samples/landlock.json \
	conf/samples/kubernetes.json conf/samples/gvisor.json conf/samples/vm.json \
	conf/samples/namespace.json conf/samples/process.json conf/samples/seatbelt.json
kubernetesdir = $(confdir)/kubernetes
dist_kubernetes_DATA = conf/kubernetes/role.yaml conf/kubernetes/serve.yaml
EXTRA_DIST += conf/Containerfile .dockerignore
EXTRA_DIST += conf/schema/make-keys conf/schema/make-schema conf/schema/notes.json

check_PROGRAMS += conf/schema/list-keys
conf_schema_list_keys_SOURCES = conf/schema/list-keys.c
conf_schema_list_keys_LDADD = $(libcordon_la_OBJECTS) $(libcordon_la_LIBADD)
conf_schema_list_keys_DEPENDENCIES = libcordon.la

# After any change to a key table.
schema: conf/schema/list-keys
	$(AM_V_GEN)conf/schema/list-keys | $(srcdir)/conf/schema/make-schema >config.schema.json && \
	$(srcdir)/conf/schema/make-keys <config.schema.json >keys.md && \
	mv config.schema.json $(srcdir)/conf/ && mv keys.md $(srcdir)/docs/

.PHONY: schema
