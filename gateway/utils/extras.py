"""The install commands of optional dependencies."""

_INSTALL_COMMANDS = {
    "piper_tts": "pip install piper-tts",
    "redis": "pip install redis",
    # Its pins would downgrade torch and NumPy. Everything that it imports is already a dependency.
    "moshi": "pip install --no-deps moshi==0.2.13",
    # Its other dependencies are needed only by its demo and trainer.
    "voxcpm": "pip install --no-deps voxcpm==2.0.3",
}


def describe_missing_package(module_name: str) -> str:
    package = module_name.partition(".")[0]
    if command := _INSTALL_COMMANDS.get(package):
        return f"needs the package {package!r}; install it with: {command}"
    return f"cannot import {module_name!r}"
