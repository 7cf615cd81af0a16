"""The pairs between two blocks of points, or within one, cut into independent tiles."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import comb
from typing import NamedTuple

from numax.core.arrays import iter_row_blocks
from numax.scan.blocks import Block


class Tile(NamedTuple):
    """A range of left positions and one of right positions.

    If ``is_triangle``, they are the same points, and each unordered pair counts once.
    """

    rows: slice
    columns: slice
    is_triangle: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of left and of right points."""
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    @property
    def n_pairs(self) -> int:
        """The number of pairs."""
        height, width = self.shape
        return comb(height, 2) if self.is_triangle else height * width

    @property
    def diagonal(self) -> int:
        """The k for which the tile holds the pairs ``(i, j)`` with ``i + k <= j``, from (0, 0)."""
        return 1 if self.is_triangle else -self.shape[0]

    def split(self, side: int) -> Iterator[Tile]:
        """Cover every pair once with tiles of at most ``side`` points a side."""
        for rows in _split_range(self.rows, side):
            for columns in _split_range(self.columns, side):
                if not self.is_triangle or rows.start <= columns.start:
                    yield Tile(rows, columns, self.is_triangle and rows == columns)


@dataclass(frozen=True)
class Tiling:
    """Each point of ``left`` with each of ``right``. If they are one object, each pair once."""

    left: Block
    right: Block

    @property
    def whole(self) -> Tile:
        """The tile of all pairs."""
        return Tile(slice(0, len(self.left)), slice(0, len(self.right)), self.left is self.right)

    def take(self, tile: Tile) -> Tiling:
        """Return the pairs of one tile."""
        left = self.left.take(tile.rows)
        return Tiling(left, left if tile.is_triangle else self.right.take(tile.columns))


def _split_range(span: slice, length: int) -> Iterator[slice]:
    for part in iter_row_blocks(span.stop - span.start, 1, length):
        yield slice(span.start + part.start, span.start + part.stop)
