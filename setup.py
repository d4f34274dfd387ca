"""Compiles each module that has a .pxd beside it. Where that fails, they all run interpreted.

LIMITGATE_BUILD=compiled makes such a failure an error, and LIMITGATE_BUILD=interpreted skips it.
"""

import os
import platform
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, "build_backend")
import library

SOURCE = Path("src")
#: Holds Cython's own support code, which every module would otherwise repeat.
SUPPORT = "limitgate._support"
DIRECTIVES = {
    "annotation_typing": False,  # Annotations are for mypy, and the .pxd files for Cython.
    "auto_pickle": False,
    "infer_types": True,  # A variable has the C type of what is assigned to it.
    "initializedcheck": False,
    "language_level": 3,
    "show_performance_hints": False,
}

WANTED = os.environ.get("LIMITGATE_BUILD", "")
if WANTED not in ("", "compiled", "interpreted"):
    sys.exit(f"LIMITGATE_BUILD must be compiled or interpreted, not {WANTED!r}")
# The compiled code needs 128-bit integers, pthreads and the GIL.
CAN_COMPILE = (
    platform.python_implementation() == "CPython"
    and os.name == "posix"
    and sys.maxsize > 2**32
    and not sysconfig.get_config_var("Py_GIL_DISABLED")
)


def modules():
    for declarations in sorted(SOURCE.rglob("*.pxd")):
        name = ".".join(declarations.relative_to(SOURCE).with_suffix("").parts)
        sources = [declarations.with_suffix(suffix) for suffix in (".pyx", ".py")]
        if source := next(filter(Path.exists, sources), None):
            yield Extension(name, [str(source)])
    yield Extension(SUPPORT, [f"{library.GENERATED}/_support.c"])


class AllOrNothing(build_ext):
    """Compiled modules call each other's C functions, so none can run without the rest."""

    def run(self):
        if self.editable_mode:
            self.extensions = []
            return
        try:
            super().run()
        except Exception as error:
            if WANTED:
                raise
            for extension in self.extensions:
                Path(self.get_ext_fullpath(extension.name)).unlink(missing_ok=True)
            self.extensions = []
            self.warn(f"limitgate will run interpreted, as it could not be compiled: {error}")

    def build_extensions(self):
        from Cython.Build import cythonize
        from Cython.Compiler import Errors, Options

        # Each class keeps a few freed objects for the next request. A .pxd cannot ask for that.
        Options.get_directive_defaults()["freelist"] = 8
        Errors.LEVEL = 2  # Otherwise each subclass warns that it shares those of its base.
        library.check(self.compiler, self.build_temp)  # Before the slow translation to C.
        self.parallel = min(os.cpu_count() or 1, 8)
        translated = cythonize(
            list(modules()),
            build_dir=str(library.GENERATED),
            compiler_directives=DIRECTIVES,
            include_path=[str(SOURCE)],
            nthreads=self.parallel if sys.platform == "linux" else 0,
            quiet=True,
            shared_utility_qualified_name=SUPPORT,
        )
        library.fill(self.extensions[0], translated, self.compiler, self.build_temp, self.parallel)
        super().build_extensions()


if __name__ == "__main__":
    compiles = WANTED == "compiled" or (CAN_COMPILE and not WANTED)
    extensions = list(library.extensions([each.name for each in modules()])) if compiles else []
    setup(ext_modules=extensions, cmdclass={"build_ext": AllOrNothing})
