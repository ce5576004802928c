"""Pickles of Sestet 0.1 look for `Template` in this file."""

from ..template import Template as Template
