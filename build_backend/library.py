"""Links all compiled modules into one library.

Between two requests an app runs enough code to push limitgate's out of the processor's caches. One
library has fewer pages to fetch again than seventy do: docs/performance.md has the gain.

Python imports an extension by its file. So each module has a stub of its own, which takes the
module from the library.
"""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension
from setuptools.errors import CompileError
from setuptools.modified import newer_group

NAME = "limitgate._compiled"
GENERATED = Path("build/c")
FLAGS = ["-O2", "-g0", "-fwrapv", "-w", "-fno-plt", "-fno-semantic-interposition"]

# Every error path ends in this call. Told that it is rare, the compiler puts those paths apart from
# the code that requests run.
_COLD = """\
static void __Pyx_AddTraceback(const char *, int, int, const char *) __attribute__((cold));
"""
# To read Python.h would take ten times as long as the rest of a stub's build.
_STUB = """\
void *PyImport_ImportModule(const char *), *PyCapsule_Import(const char *, int);
void Py_DecRef(void *);

__attribute__((visibility("default"))) void *PyInit_%(short)s(void) {
    void *library = PyImport_ImportModule("%(library)s"), *(*init)(void);
    if (!library) return 0;
    Py_DecRef(library);
    init = (void *(*)(void))PyCapsule_Import("%(library)s.%(flat)s", 0);
    return init ? init() : 0;
}
"""
_INDEX = """\
#include <Python.h>

#define OFFER(name) do { \\
    extern PyObject *PyInit_##name(void); \\
    PyObject *capsule = PyCapsule_New((void *)PyInit_##name, "%(library)s." #name, NULL); \\
    if (PyModule_AddObject(library, #name, capsule)) return -1; \\
} while (0)

static int fill(PyObject *library) {
%(offers)s
    return 0;
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void *)fill}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "%(library)s", .m_slots = slots};

PyMODINIT_FUNC PyInit__compiled(void) { return PyModuleDef_Init(&definition); }
"""


def extensions(modules):
    """The library, and a stub for each module."""
    offers = "\n".join(f"    OFFER({_flat(name)});" for name in modules)
    yield Extension(NAME, [_written("index.c", _INDEX % {"library": NAME, "offers": offers})])
    for name in modules:
        stub = _STUB % {"library": NAME, "short": _short(name), "flat": _flat(name)}
        yield Extension(name, [_written(f"stubs/{_flat(name)}.c", stub)])


def fill(library, translated, compiler, directory, jobs):
    """Compile the modules that Cython has translated, and have `library` link them."""
    flags = [*FLAGS, "-include", _written("cold.h", _COLD)]
    with contextlib.suppress(CompileError):  # Only GCC has this.
        check(compiler, directory, partition := "-freorder-blocks-and-partition")
        flags.append(partition)

    def compiled(module):
        [source], renaming = module.sources, (_short(module.name), _flat(module.name))
        [target] = compiler.object_filenames([source], output_dir=directory)
        if newer_group([source, __file__], target):
            macros = [tuple(f"PyInit_{name}" for name in renaming)]
            compiler.compile([source], directory, macros, extra_postargs=flags)
        return target

    with ThreadPoolExecutor(jobs) as pool:
        library.extra_objects = list(pool.map(compiled, translated))
    library.depends = library.extra_objects


def check(compiler, directory, *flags):
    """Raises if the compiler cannot build the modules."""
    trial = _written("trial.c", "#include <Python.h>\n__int128 wide;\n")
    compiler.compile([trial], directory, extra_postargs=[*FLAGS, *flags])


def _written(name, text):
    """A file that has this text already keeps its date, so that nothing is rebuilt for it."""
    path = GENERATED / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
    return str(path)


def _short(module):
    return module.rpartition(".")[2]


def _flat(module):
    return module.replace(".", "_")
