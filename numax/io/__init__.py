"""Reading vectors from files, writing them back, and exporting a map.

Importing this package loads only NumPy. Each format loads its own library when first used.
"""

from numax.io.columns import get_column_order
from numax.io.export import EXPORT_FORMATS, export_map
from numax.io.outputs import check_outputs
from numax.io.readers import open_vectors, read_matrix, read_pairs, read_vectors
from numax.io.source import ReadOptions, Source, Vectors
from numax.io.transform import transform_file
from numax.io.writers import WriteResult, write_vectors

__all__ = [
    "EXPORT_FORMATS",
    "ReadOptions",
    "Source",
    "Vectors",
    "WriteResult",
    "check_outputs",
    "export_map",
    "get_column_order",
    "open_vectors",
    "read_matrix",
    "read_pairs",
    "read_vectors",
    "transform_file",
    "write_vectors",
]
