"""A mock of CuPy that builds a kernel with g++, and runs it on CPU memory."""

import ctypes
import struct
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

launches = []  # Each kernel's name and stream.

cuda = SimpleNamespace(
    Stream=SimpleNamespace(from_external=lambda stream: stream.__cuda_stream__())
)


class RawModule:
    def __init__(self, code, options):
        self.code, self.options = code, options

    def get_function(self, name):
        entry = f"""
        extern "C" bool launch(unsigned blocks, unsigned threads, const char* format, const unsigned long long* args) {{
          return run({name}, blocks, threads, format, args);
        }}"""
        # A misaligned vector load faults on a GPU, so it must here.
        sanitizer = "-fsanitize=alignment,null -fsanitize-undefined-trap-on-error"
        # Linking the standard libraries would take as long as compiling, and none is needed.
        flags = f"-O0 -pipe -shared -fPIC -nostdlib -ffp-contract=off {sanitizer}".split()
        header = Path(__file__).with_name("host.hpp")
        with tempfile.TemporaryDirectory() as directory:
            library = f"{directory}/kernel.so"
            command = [
                "g++",
                *flags,
                *self.options,
                "-include",
                header,
                "-o",
                library,
                "-xc++",
                "-",
            ]
            libraries = ["-lgcc"]  # For the conversions of `_Float16`.
            subprocess.run([*command, *libraries], input=self.code + entry, text=True, check=True)
            launch = ctypes.CDLL(library).launch
        launch.restype = ctypes.c_bool

        def kernel(grid, block, args, stream):
            launches.append((name, stream))
            formats = "".join({int: "q", float: "d"}[type(arg)] for arg in args)
            matches = launch(*grid, *block, formats.encode(), struct.pack(formats, *args))
            assert matches, f"{name} does not take the arguments {formats}"

        return kernel
