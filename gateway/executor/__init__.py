"""The engine process: its entry point, schedulers, capacity estimators and stream adapters."""
