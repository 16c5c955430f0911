"""Formats that people bring and we don't read. Each is named, since as text it makes no sense."""

import re

_SIGNATURES = {
    rb"BZh[1-9]1AY": "compressed with bzip2. Unpack it",
    rb"\xfd7zXZ": "compressed with xz. Unpack it",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it",
    rb"7z\xbc\xaf": "a 7-Zip archive. Unpack it",
    rb"ARROW1\0": "an Arrow or Feather file. Save the table as Parquet",
    rb"SQLite format 3\0": "an SQLite database. Export a table as CSV",
    rb"\x93NUMPY": "a NumPy array. Pass it to jb.sweep in Python",
    rb"\x89HDF": "an HDF5 file. Save the table as Parquet",
}
_ARFF = re.compile(rb"(?:\s*+%.*+)*+\s*+@relation\s", re.IGNORECASE)
_LIBSVM_LINE = re.compile(rb"[-+.,\de]*+(\s++(qid|0|[1-9]\d*+):[-+.\de]++)*+\s*+(#.*)?", re.I)
_HEAD_BYTES = 2**20


def refuse_binary_formats(data: bytes, path: str) -> None:
    for signature, description in _SIGNATURES.items():
        if re.match(signature, data):
            raise ValueError(f"{path} is {description}.")


def refuse_text_formats(text: bytes, path: str, skip: int) -> None:
    head = text[:_HEAD_BYTES]
    if not skip and _ARFF.match(head):
        raise ValueError(
            f"{path} is an ARFF file. Convert it to CSV, as with Weka's CSVSaver or "
            "pandas.DataFrame(scipy.io.arff.loadarff(path)[0])."
        )
    lines = head.splitlines()[:20]
    if any(line.partition(b"#")[0].count(b":") > 1 for line in lines) and all(
        _LIBSVM_LINE.fullmatch(line) for line in lines[: -1 if len(lines) > 1 else None]
    ):
        raise ValueError(
            f"{path} is in the libsvm (svmlight) format. Read it with scikit-learn's "
            "load_svmlight_file and pass the matrix to jb.sweep, or convert it to CSV."
        )
