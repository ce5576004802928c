"""One file for each format, with its reader and its writer."""
