"""Writing small tar and zip archives."""

import io
import tarfile
import zipfile


def write_archive(path, members):
    """Write a zip archive if `path` ends in `.zip`, otherwise a gzipped tar archive.

    Args:
        path: The file to write.
        members: Content by member name, as bytes or as a string to encode in UTF-8.

    Returns:
        `path`.
    """
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz") as archive:
        for name, content in members.items():
            data = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path
