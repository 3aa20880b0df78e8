"""The official Python and TypeScript clients, through the gate, to servers on the official SDKs."""
