"""The Linux system calls that change files, reach other machines or start programs, by architecture."""

import platform
import sys
from dataclasses import dataclass

from diagnose.system.confinement import Change

NEWEST_KNOWN = 462  # `mseal`. Later ones, such as `setxattrat`, are treated as absent, so callers use older ones.
_NO_FOLLOW = 0x100  # AT_SYMLINK_NOFOLLOW

# On x86_64, and on aarch64, which lacks the oldest.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "bind": (49, 200),
    "chmod": (90, None),
    "chown": (92, None),
    "connect": (42, 203),
    "creat": (85, None),
    "execve": (59, 221),
    "execveat": (322, 281),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "fremovexattr": (199, 16),
    "fsetxattr": (190, 7),
    "futimesat": (261, None),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "kill": (62, 129),
    "lchown": (94, None),
    "link": (86, None),
    "linkat": (265, 37),
    "listen": (50, 201),
    "lremovexattr": (198, 15),
    "lsetxattr": (189, 6),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "open": (2, None),
    "open_by_handle_at": (304, 265),
    "openat": (257, 56),
    "openat2": (437, 437),
    "removexattr": (197, 14),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "rmdir": (84, None),
    "seccomp": (317, 277),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "setpgid": (109, 154),
    "setsid": (112, 157),
    "setxattr": (188, 5),
    "socket": (41, 198),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "truncate": (76, 45),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "utime": (132, None),
    "utimensat": (280, 88),
    "utimes": (235, None),
}


@dataclass(frozen=True)
class Architecture:
    audit_code: int
    numbers: dict[str, int]


ARCHITECTURES = {
    name: Architecture(code, {call: number for call, both in _NUMBERS.items() if (number := both[column]) is not None})
    for column, (name, code) in enumerate((("x86_64", 0xC000003E), ("aarch64", 0xC00000B7)))
}


def this_architecture() -> Architecture:
    if platform.machine() not in ARCHITECTURES or sys.maxsize < 2**32:
        raise OSError(f"the system calls of {platform.machine()} are not known")
    return ARCHITECTURES[platform.machine()]


@dataclass(frozen=True)
class Operand:
    """Which arguments of a call name a file. Without a path, it is the file that the descriptor has open."""

    path: int | None
    descriptor: int | None = None
    follows: bool = False  # Whether a link at the end of the path is followed.
    flags: int | None = None  # They may say that it is not.

    def follows_link(self, arguments: tuple[int, ...]) -> bool:
        return self.follows and not (self.flags is not None and arguments[self.flags] & _NO_FOLLOW)


_FIRST, _FIRST_FOLLOWED, _AT, _OPEN_FILE = Operand(0), Operand(0, follows=True), Operand(1, 0), Operand(None, 0)
_AT_FOLLOWED = Operand(1, 0, follows=True)

OPENS = {"open": (_FIRST_FOLLOWED, 1), "openat": (_AT_FOLLOWED, 2)}  # With the position of their flags.
PROGRAMS = {"execve": _FIRST_FOLLOWED, "execveat": _AT_FOLLOWED}
SEND_FLAGS = {"sendto": 3, "sendmsg": 2, "sendmmsg": 3}
FILE_CHANGES: dict[str, tuple[tuple[Change, Operand], ...]] = {
    "creat": ((Change.OVERWRITE, _FIRST_FOLLOWED),),
    "truncate": ((Change.EDIT, _FIRST_FOLLOWED),),
    **dict.fromkeys(("mkdir", "mknod"), ((Change.CREATE, _FIRST),)),
    **dict.fromkeys(("mkdirat", "mknodat"), ((Change.CREATE, _AT),)),
    "symlink": ((Change.CREATE, Operand(1)),),
    "symlinkat": ((Change.CREATE, Operand(2, 1)),),
    # A hard link is a way to edit its source later.
    "link": ((Change.EDIT, _FIRST_FOLLOWED), (Change.CREATE, Operand(1))),
    "linkat": ((Change.EDIT, _AT_FOLLOWED), (Change.CREATE, Operand(3, 2))),
    **dict.fromkeys(("unlink", "rmdir"), ((Change.REMOVE, _FIRST),)),
    "unlinkat": ((Change.REMOVE, _AT),),
    "rename": ((Change.REMOVE, _FIRST), (Change.REPLACE, Operand(1))),
    **dict.fromkeys(("renameat", "renameat2"), ((Change.REMOVE, _AT), (Change.REPLACE, Operand(3, 2)))),
}
METADATA_CHANGES = {
    **dict.fromkeys(("chmod", "chown", "utime", "utimes", "setxattr", "removexattr"), _FIRST_FOLLOWED),
    **dict.fromkeys(("lchown", "lsetxattr", "lremovexattr"), _FIRST),
    **dict.fromkeys(("fchmod", "fchown", "fsetxattr", "fremovexattr", "ioctl"), _OPEN_FILE),
    **dict.fromkeys(("fchmodat", "futimesat"), _AT_FOLLOWED),
    **dict.fromkeys(("fchmodat2", "utimensat"), Operand(1, 0, follows=True, flags=3)),
    "fchownat": Operand(1, 0, follows=True, flags=4),
}
METADATA_IOCTLS = (0x40086602, 0x401C5820)  # FS_IOC_SETFLAGS and FS_IOC_FSSETXATTR, which `chattr` uses.
