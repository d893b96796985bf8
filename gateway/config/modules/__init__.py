"""The `[modules.NAME]` sections: one file for each engine family, named as in `gateway.engines`."""
