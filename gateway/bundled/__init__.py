"""Files that ship inside the wheel. In a checkout they are symlinks to the repository root."""

from pathlib import Path

CONFIGS_DIRECTORY = Path(__file__).with_name("configs")
STATIC_DIRECTORY = Path(__file__).with_name("static")
LOCK_FILE = Path(__file__).with_name("requirements.lock")
