"""Atomic file replacement that preserves permissions and symbolic links."""

import contextlib
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, and rename it to ``path`` if the block raises no exception.

    A symbolic link is followed. The replacement of an existing file is private while it is
    written, and then takes that file's permissions. A new file's permissions follow the umask.
    """
    target = Path(os.path.realpath(Path(path).expanduser()))
    _validate_target(target)
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.tmp")
    temporary_path.touch(mode=0o600 if target.exists() else 0o666, exist_ok=False)
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            _copy_permissions(target, temporary_path)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _validate_target(target: Path) -> None:
    """A rename would bypass the checks that opening the target for writing makes."""
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {target}: there is no directory {target.parent}.")
    if not os.path.lexists(target):
        return
    if not target.is_file():
        raise OSError(f"Cannot save to {target}: it is not a regular file. Choose another path.")
    if not os.access(target, os.W_OK):
        raise PermissionError(
            f"Cannot save to {target}: it is write-protected. Change its permissions, or choose "
            "another path."
        )


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the mode and extended attributes (ACLs), and the group and owner where permitted."""
    status = source.stat()
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):
            os.chown(destination, -1, status.st_gid)
            os.chown(destination, status.st_uid, -1)
    with contextlib.suppress(PermissionError):  # a file system without modes, such as FAT
        shutil.copystat(source, destination)
        if destination.stat().st_gid != status.st_gid:
            # The group permissions were granted to the source's group, not to this one.
            destination.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)
        os.utime(destination)
