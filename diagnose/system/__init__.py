"""The one seam to the operating system.

`DIAGNOSE_PORTABLE=1` leaves out all that only Linux or macOS has, except the least that confines a rehearsal.
"""

import os
import sys

from diagnose.system.confinement import Confinement
from diagnose.system.portable import Portable

_IS_PORTABLE = os.environ.get("DIAGNOSE_PORTABLE", "0") not in ("", "0")


def _choose() -> Portable:
    name = "portable" if _IS_PORTABLE else sys.platform
    if name == "linux":
        from diagnose.system.linux import Linux

        return Linux()
    if name == "darwin":
        from diagnose.system.macos import MacOS

        return MacOS()
    return Portable()


def confinement() -> Confinement:
    name = sys.platform
    if name == "linux":
        from diagnose.system.linux_confinement import LinuxConfinement

        return LinuxConfinement(uses_landlock=not _IS_PORTABLE)
    if name == "darwin":
        from diagnose.system.seatbelt import Seatbelt

        return Seatbelt()
    return Confinement()


SYSTEM = _choose()
