include plugins/common/registry.mk

plugin_LTLIBRARIES += docker.la
docker_la_SOURCES = \
	backends/docker/attachment.c backends/docker/container.c backends/docker/docker.c backends/docker/docker.h \
	backends/docker/endpoint.c backends/docker/engine.c backends/docker/engine.h backends/docker/packages.c \
	backends/docker/api.c backends/docker/image.c backends/docker/orphans.c backends/docker/home.c
docker_la_LIBADD = libhttp.la libstream.la libregistry.la $(docker_linux) $(PLUGIN_LIBADD)
docker_la_LDFLAGS = $(PLUGIN_LDFLAGS)

if LINUX
docker_la_SOURCES += backends/docker/binds.c backends/docker/binds.h backends/docker/local.c
docker_linux = liblinux.la
endif
