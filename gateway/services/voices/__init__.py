"""The voices of text-to-speech modules: those of the model, those in the config, and uploads."""
