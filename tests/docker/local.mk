check_PROGRAMS += tests/docker/references
tests_docker_references_SOURCES = tests/docker/references.c
tests_docker_references_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/tests/lib
tests_docker_references_LDADD = libregistry.la libutil.la libcordon.la $(CJSON_LIBS)
tests_docker_references_LDFLAGS = -no-install

docker_tests = tests/docker/references tests/docker/client.t tests/docker/streams.t
TESTS += tests/docker/suites.t tests/docker/containers.t tests/docker/engines.t $(docker_tests)
SANITIZED_TESTS += $(docker_tests)
