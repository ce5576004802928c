"""Modules in other libraries."""
