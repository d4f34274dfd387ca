"""What PyInstaller cannot see in the source: two modules that C code imports, and data files."""

from PyInstaller.utils.hooks import collect_data_files

hiddenimports = ["limitgate._compiled", "limitgate._support"]
datas = collect_data_files("limitgate", includes=["**/*.lua", "**/*.html"])
