"""What a grid holds on disk."""


def contents(path):
    """The bytes of a file, or of each file in a folder."""
    files = [path] if path.is_file() else path.rglob("*")
    return {file.relative_to(path): file.read_bytes() for file in files if file.is_file()}
