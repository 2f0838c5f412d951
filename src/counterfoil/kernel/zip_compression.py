"""Refuses a ZIP archive whose compression method could exhaust memory."""

from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile


def check_compression(archive: ZipFile) -> None:
    """Raises `BadZipFile` unless each member is stored or deflated. Python expands other kinds with no bound."""
    if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in archive.infolist()):
        raise BadZipFile
