"""macOS's Seatbelt. This is written from its header and from published profiles, and has not been run on a Mac."""

import ctypes
import os
import socket
from collections.abc import Callable

from diagnose.system.confinement import Bounds, Confinement

# A later rule overrides an earlier one. `file-write*` also covers modes, owners, times and extended attributes.
# Semaphores and shared memory are no files here, and stay allowed.
_PROFILE = """\
(version 1)
(allow default)
(deny file-write*)
(allow file-write* (subpath (param "FOLDER")))
(allow file-write-data
    (literal "/dev/null") (literal "/dev/zero") (literal "/dev/dtracehelper") (regex #"^/dev/(fd/|tty|ptmx)"))
(deny network-outbound)
(allow network-outbound (remote unix-socket (subpath (param "FOLDER"))))
(deny signal)
(allow signal (target self) (target same-sandbox))
(deny process-exec)
"""


class Seatbelt(Confinement):
    def confine(self, bounds: Bounds, reach_judge: Callable[[], socket.socket]) -> None:
        """Paths go in as parameters, so that none of them needs quoting."""
        programs = {f"PROGRAM_{number}": path for number, path in enumerate(bounds.programs)}
        profile = _PROFILE + "".join(f'(allow process-exec (literal (param "{name}")))\n' for name in programs)
        words = [os.fsencode(word) for pair in {"FOLDER": bounds.folder, **programs}.items() for word in pair]
        parameters = (ctypes.c_char_p * (len(words) + 1))(*words)  # The last stays NULL.
        error = ctypes.c_char_p()
        start = ctypes.CDLL(None).sandbox_init_with_parameters
        start(profile.encode(), ctypes.c_uint64(0), parameters, ctypes.pointer(error))
