"""The network topology commands: `topology import`, `check` and `map`."""
