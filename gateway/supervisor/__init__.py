"""The API process's side of a module: engine lifecycle, admission, quotas and client streams."""
