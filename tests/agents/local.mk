agent_tests = tests/agents/library.t tests/agents/patch.t tests/agents/protocol.t tests/agents/search.t
TESTS += tests/agents/backends.t tests/agents/clients.t tests/agents/knowledge.t tests/agents/tools.t $(agent_tests)
SANITIZED_TESTS += $(agent_tests)
