"""The machinery beneath `AbstractModule`. docs/architecture.md follows a call through it."""
