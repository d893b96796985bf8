"""The scripts that a module without `script` runs.

Users print them with `gateway configs` and keep edited copies, so they import only the names that
docs/scripts.md lists.
"""
