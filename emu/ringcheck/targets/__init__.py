"""The built-in targets. Each uses only what an installed one may use."""
