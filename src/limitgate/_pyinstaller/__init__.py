"""PyInstaller finds this through an entry point."""


def hook_directories() -> list[str]:
    return list(__path__)
