"""The official MCP conformance suite, against a fixture upstream, directly and through the gate."""
