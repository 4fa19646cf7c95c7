# It takes a backend with mounts and a network of its own.
if LINUX
plugin_LTLIBRARIES += ssh-agent.la
ssh_agent_la_SOURCES = \
	plugins/ssh/agent.c plugins/ssh/filter.c plugins/ssh/hosts.c plugins/ssh/programs.c plugins/ssh/ssh.c plugins/ssh/ssh.h
ssh_agent_la_LIBADD = $(PLUGIN_LIBADD)
ssh_agent_la_LDFLAGS = $(PLUGIN_LDFLAGS)
endif
