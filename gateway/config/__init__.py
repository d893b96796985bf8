"""The TOML config: schema, loading and validation. `--help` imports it, so it must stay quick to import."""
