"""Lists what will not work in an old program, without running any of it."""

from .program import Finding, check
from .sources import program_files

__all__ = ["Finding", "check", "program_files"]
