# Image references and the credentials of `docker login`. It needs no libcurl.
noinst_LTLIBRARIES += libregistry.la
libregistry_la_SOURCES = \
	plugins/common/docker-config.c plugins/common/docker-config.h \
	plugins/common/image-reference.c plugins/common/image-reference.h
libregistry_la_CPPFLAGS = $(AM_CPPFLAGS)
