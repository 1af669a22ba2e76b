"""Shows a test the syncs that SQLite makes in C, by way of its VFS: https://www.sqlite.org/c3ref/vfs.html"""

import _sqlite3
from ctypes import CDLL, CFUNCTYPE, POINTER, Structure, c_char_p, c_int, c_void_p, cast, pointer

_IOERR_FSYNC = 1034
_Sync = CFUNCTYPE(c_int, c_void_p, c_int)


class _Methods(Structure):
    _fields_ = [("version", c_int), ("before", c_void_p * 4), ("sync", _Sync), ("after", c_void_p * 13)]


class _UnixFile(Structure):
    _fields_ = [("methods", POINTER(_Methods)), ("vfs", c_void_p), ("inode", c_void_p), ("descriptor", c_int)]


_Open = CFUNCTYPE(c_int, c_void_p, c_void_p, POINTER(_UnixFile), c_int, c_void_p)
_OpenDirectory = CFUNCTYPE(c_int, c_void_p, POINTER(c_int))


class _Vfs(Structure):
    _fields_ = [
        *[("sizes", c_int * 3), ("identity", c_void_p * 3), ("open", c_void_p), ("other_methods", c_void_p * 12)],
        ("set_system_call", CFUNCTYPE(c_int, c_void_p, c_char_p, c_void_p)),
        ("get_system_call", CFUNCTYPE(c_void_p, c_void_p, c_char_p)),
    ]


_in_use = []  # C holds pointers to these


def watch_sqlite(on_sync):
    """From now on, each sync of a file or a directory first calls `on_sync(descriptor)`, which may raise OSError."""
    find = CDLL(_sqlite3.__file__).sqlite3_vfs_find
    find.restype = POINTER(_Vfs)
    address = find(None)
    vfs = address.contents
    real_open = _Open(vfs.open)
    real_open_directory = _OpenDirectory(vfs.get_system_call(address, b"openDirectory"))
    watching = {}  # by the address of SQLite's own methods

    def told(descriptor):
        try:
            on_sync(descriptor)
        except OSError:
            return _IOERR_FSYNC
        return 0

    def with_watched_sync(methods):
        def sync(file, flags):
            return told(cast(file, POINTER(_UnixFile)).contents.descriptor) or methods.sync(file, flags)

        return _Methods(methods.version, methods.before, _Sync(sync), methods.after)

    def open_file(own, name, file, flags, flags_out):
        code, opened = real_open(own, name, file, flags, flags_out), file.contents
        if key := cast(opened.methods, c_void_p).value:
            opened.methods = pointer(watching.setdefault(key, with_watched_sync(_Methods.from_address(key))))
        return code

    def open_directory(name, descriptor):
        """SQLite opens one only to sync it."""
        if not (code := real_open_directory(name, descriptor)):
            told(descriptor[0])
        return code

    _in_use[:] = _Open(open_file), _OpenDirectory(open_directory)
    vfs.open = cast(_in_use[0], c_void_p)
    vfs.set_system_call(address, b"openDirectory", _in_use[1])
