"""Sends Python's file functions, and the usual native savers, through the scratch layer."""

from __future__ import annotations

import builtins
import errno
import io
import os
import sys
from functools import partial
from typing import Any

from oomkit.dryrun.guard.entries import Entries, Entry
from oomkit.dryrun.guard.layers import Layers
from oomkit.dryrun.hooks import Function, wrap_later

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Native code opens its own files. Each function is listed with the position of its path.
_NATIVE_WRITERS = {
    "safetensors:serialize_file": 1,
    "tokenizers:Tokenizer.save": 1,
    "cv2:imwrite": 0,
    "pyarrow.parquet:write_table": 1,
}
_NATIVE_READERS = {
    "tokenizers:Tokenizer.from_file": 0,
    "cv2:imread": 0,
    "pyarrow:memory_map": 0,
    "pyarrow:input_stream": 0,
}
# These hold the real file functions for pathlib: up to Python 3.10, and for globbing in 3.13.
_BOUND_ON_IMPORT = (("pathlib", "_NormalAccessor"), ("glob", "_StringGlobber"))
_layers: Layers | None = None


def download_caches() -> list[str]:
    """These stay writable. That of `datasets` doesn't: it also caches what a model computed."""
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    hub = os.environ.get("HF_HOME", f"{cache}/huggingface")
    folders = [f"{hub}/{name}" for name in ("hub", "xet", "modules")]
    folders.append(os.environ.get("TORCH_HOME", f"{cache}/torch") + "/hub")
    named = ("HF_HUB_CACHE", "HF_XET_CACHE")
    folders += filter(None, map(os.environ.get, named))
    folders = [os.path.abspath(os.path.expanduser(folder)) for folder in folders]
    return [folder for folder in folders if not f"{os.getcwd()}/".startswith(f"{folder}/")]


def changed_paths() -> list[str]:
    """What the script believes it has written or removed, without what lies below those."""
    changed = _layers.changed if _layers else {}
    return [path for path in changed if os.path.dirname(path) not in changed]


def for_reading(path: Any, folder: int | None = None) -> Any:
    known = _known(path, folder)
    if not (_layers and known and _is_in_use()):
        return path
    found = _layers.to_read(known)
    return path if found == os.path.abspath(os.fsdecode(path)) else _like(path, found)


def for_writing(path: Any, keep: bool = False, folder: int | None = None) -> Any:
    known = _known(path, folder)
    return _like(path, _layers.to_write(known, keep)) if _layers and known else path


def install(scratch: str) -> None:
    global _layers
    _layers = Layers(scratch, download_caches())
    _replace(io, "open", _open)
    builtins.open = io.open
    wrappers: dict[str, Function] = {
        **dict.fromkeys(("stat", "lstat", "access", "readlink", "statvfs", "chdir"), _read),
        **dict.fromkeys(("listxattr", "getxattr"), _read),
        **dict.fromkeys(("chmod", "chown", "utime", "setxattr", "removexattr"), _change_attributes),
        **dict.fromkeys(("mkdir", "mkfifo"), _make),
        **dict.fromkeys(("remove", "unlink", "rmdir"), _remove),
        **dict.fromkeys(("rename", "replace"), _rename),
        "open": _open_descriptor,
        "truncate": _truncate,
        "link": _link,
        "symlink": _symlink,
        "listdir": _listdir,
        "scandir": _scandir,
    }
    for name, wrapper in wrappers.items():
        _replace(os, name, wrapper)
    for table, find in ((_NATIVE_WRITERS, for_writing), (_NATIVE_READERS, for_reading)):
        for target, position in table.items():
            wrap_later(target, partial(redirected, find, position))
    wrap_later("sqlite3.dbapi2:connect", _connect)


def redirected(find: Function, position: int, original: Function, *args: Any, **kwargs: Any) -> Any:
    """Calls `original` with its path, at `position` or under a usual name, through `find`."""
    args = tuple(find(value) if index == position else value for index, value in enumerate(args))
    named = {"filename", "path", "where", "f"} & kwargs.keys()
    return original(*args, **{**kwargs, **{name: find(kwargs[name]) for name in named}})


def _replace(module: Any, name: str, wrapper: Function) -> None:
    # A partial, like the built-in that it replaces, doesn't become a method in a class.
    original = getattr(module, name)
    replacement: Any = partial(wrapper, original)
    replacement.__name__ = replacement.__qualname__ = name
    for supported in (os.supports_follow_symlinks, os.supports_dir_fd):
        if original in supported:
            supported.add(replacement)
    setattr(module, name, replacement)
    for holder, kind in _BOUND_ON_IMPORT:
        owner = getattr(sys.modules.get(holder), kind, object)
        for key, value in list(vars(owner).items()):
            if getattr(value, "__func__", value) is original:
                setattr(owner, key, staticmethod(replacement))


def _known(path: Any, folder: int | None = None) -> str | None:
    is_path = isinstance(path, (str, bytes, os.PathLike))
    return _layers.resolve(os.fsdecode(path), folder) if _layers and is_path else None


def _is_in_use() -> bool:
    """Another process of the run may have written too."""
    return bool(_layers and (_layers.changed or _layers.exists(_layers.upper)))


def _like(given: Any, path: str | None) -> Any:
    return os.fsencode(path or "") if isinstance(given, bytes) else path


def _refuse_existing(path: Any, folder: int | None = None) -> None:
    known = _known(path, folder)
    if _layers and known and _layers.exists(known):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)


def _open(original: Function, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("opener"):  # it calls os.open
        return original(file, mode, *args, **kwargs)
    if "x" in mode:
        _refuse_existing(file)
    is_writing = set(mode) & set("wxa+")
    file = for_writing(file, keep="w" not in mode) if is_writing else for_reading(file)
    return original(file, mode, *args, **kwargs)


def _open_descriptor(original: Function, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
    folder = kwargs.get("dir_fd")
    if not flags & _WRITING:
        return original(for_reading(path, folder), flags, *args, **kwargs)
    if flags & os.O_EXCL and flags & os.O_CREAT:
        _refuse_existing(path, folder)
    keep = not (flags & os.O_TRUNC and flags & os.O_CREAT)
    return original(for_writing(path, keep, folder), flags, *args, **kwargs)


def _read(original: Function, path: Any, *args: Any, **kwargs: Any) -> Any:
    return original(for_reading(path, kwargs.get("dir_fd")), *args, **kwargs)


def _change_attributes(original: Function, path: Any, *args: Any, **kwargs: Any) -> None:
    """A real file keeps its own."""
    known = _known(path, kwargs.get("dir_fd"))
    found = _layers.to_read(known) if _layers and known else path
    if found != known:
        original(found, *args, **kwargs)
    else:
        os.lstat(found)


def _make(original: Function, path: Any, *args: Any, **kwargs: Any) -> None:
    _refuse_existing(path, kwargs.get("dir_fd"))
    original(for_writing(path, folder=kwargs.get("dir_fd")), *args, **kwargs)


def _truncate(original: Function, path: Any, length: int) -> None:
    original(for_writing(path, keep=True), length)


def _remove(original: Function, path: Any, *, dir_fd: int | None = None) -> None:
    known = _known(path, dir_fd)
    if not (_layers and known):
        original(path, dir_fd=dir_fd)
    elif original.__name__ == "rmdir" and _layers.names_in(known):
        raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), path)
    else:
        _layers.remove(known)


def _rename(original: Function, src: Any, dst: Any, **folders: int | None) -> None:
    source_folder, folder = folders.get("src_dir_fd"), folders.get("dst_dir_fd")
    source, target = _known(src, source_folder), _known(dst, folder)
    if _layers and source and _layers.to_read(source) == source and os.path.isdir(source):
        # A real folder is moved as a copy.
        for name in _layers.names_in(source):
            _mirror(os.path.join(source, name))
    src = for_writing(src, keep=True, folder=source_folder)
    original(src, for_writing(dst, folder=folder), **folders)
    for path in (source, target):
        if _layers and path and (path == source or os.path.isdir(path)):
            _layers.hide(path)
    if _layers and target:
        _layers.changed[target] = None


def _mirror(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        for name in os.listdir(path):
            _mirror(os.path.join(path, name))
    for_writing(path, keep=True)


def _link(original: Function, src: Any, dst: Any, **kwargs: Any) -> None:
    """To a copy: a write through a link to the real file would change that file."""
    _refuse_existing(dst)
    original(for_writing(src, keep=True), for_writing(dst), **kwargs)


def _symlink(original: Function, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
    known = _known(dst, kwargs.get("dir_fd"))
    if known:
        _refuse_existing(known)
        src = for_writing(os.path.join(os.path.dirname(known), os.fsdecode(src)), keep=True)
    original(src, for_writing(known or dst), *args, **kwargs)


def _connect(original: Function, database: Any, *args: Any, **kwargs: Any) -> Any:
    is_file = not os.fsdecode(database).startswith((":memory:", "file:"))
    return original(for_writing(database, keep=True) if is_file else database, *args, **kwargs)


def _layered(path: Any) -> str | None:
    """The folder's path, if the scratch layer changes what is in it."""
    known = _known(".", path) if isinstance(path, int) else _known("." if path is None else path)
    if _layers and known and (_layers.removed or _layers.exists(_layers.upper + known)):
        return known
    return None


def _listdir(original: Function, path: Any = None) -> list[Any]:
    known = _layered(path)
    if _layers and known:
        return [_like(path, name) for name in _layers.names_in(known)]
    return original(path)


def _scandir(original: Function, path: Any = None) -> Any:
    known = _layered(path)
    if not (_layers and known):
        return original(path)
    names = _layers.names_in(known)
    return Entries([Entry(path, _like(path, n), os.path.join(known, n)) for n in names])
