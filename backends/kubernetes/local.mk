# The guest that it sends is built only on Linux.
if LINUX
plugin_LTLIBRARIES += kubernetes.la
kubernetes_la_SOURCES = \
	backends/kubernetes/api.c backends/kubernetes/cluster.h backends/kubernetes/credentials.c backends/kubernetes/describe.c \
	backends/kubernetes/exec.c backends/kubernetes/exec.h backends/kubernetes/kubeconfig.c backends/kubernetes/kubernetes.c \
	backends/kubernetes/patch.c backends/kubernetes/pod.c backends/kubernetes/pod.h backends/kubernetes/proof.c \
	backends/kubernetes/scripts.c backends/kubernetes/scripts.h \
	backends/kubernetes/status.c backends/kubernetes/stock.c backends/kubernetes/wait.c backends/kubernetes/websocket.c \
	backends/kubernetes/websocket.h backends/kubernetes/yaml-read.c backends/kubernetes/yaml-read.h
kubernetes_la_CPPFLAGS = $(AM_CPPFLAGS) $(YAML_CFLAGS)
kubernetes_la_LIBADD = libhttp.la libstream.la $(PLUGIN_LIBADD) $(YAML_LIBS)
kubernetes_la_LDFLAGS = $(PLUGIN_LDFLAGS)
endif
