"""Finding the pieces of a map that a graph makes only by moving values: concatenating, slicing and upsampling."""

from collections.abc import Mapping

from jdarknet.kernels.graphs.jaxprs import Equation, Node
from jdarknet.kernels.nests.maps import Piece

_MOST_PIECES = 4  # each adds to a kernel's code

View = list[tuple[Piece, Node]]


class Views(dict[Node, View]):
    """The view of each map that is asked for."""

    def __init__(self, writers: Mapping[Node, Equation]) -> None:
        self._writers = writers

    def __missing__(self, node: Node) -> View:
        view = self._moved(node, self._writers[node]) if node in self._writers and len(node.shape) == 4 else None
        channels = node.shape[-1]
        self[node] = view if view and len(view) <= _MOST_PIECES else [(Piece(channels, 0, channels), node)]
        return self[node]

    def _moved(self, node: Node, equation: Equation) -> View | None:
        name, params, operands = equation.name, equation.params, equation.operands
        if name == "concatenate" and params["dimension"] == 3:
            return [piece for operand in operands for piece in self[operand]]
        if name == "slice" and node.shape[:3] == operands[0].shape[:3] and set(params["strides"] or [1]) == {1}:
            return _channels(self[operands[0]], params["start_indices"][3], node.shape[3])
        if name == "split" and params["axis"] == 3:
            start = sum(params["sizes"][: equation.results.index(node)])
            return _channels(self[operands[0]], int(start), node.shape[3])
        if name == "reshape" and params["dimensions"] is None and operands[0] in self._writers:
            return self._upsampled(node, self._writers[operands[0]])
        return None

    def _upsampled(self, node: Node, spread: Equation) -> View | None:
        """[B, H, W, C] broadcast to [B, H, n, W, n, C], and reshaped to [B, H·n, W·n, C]."""
        if spread.name != "broadcast_in_dim" or spread.params["broadcast_dimensions"] != (0, 1, 3, 5):
            return None
        (batch, height, width, channels), n = spread.operands[0].shape, spread.results[0].shape[2]
        shapes = (batch, height, n, width, n, channels), (batch, height * n, width * n, channels)
        if (spread.results[0].shape, node.shape) != shapes:
            return None
        return [(piece._replace(repeat=piece.repeat * n), array) for piece, array in self[spread.operands[0]]]


def _channels(view: View, start: int, count: int) -> View:
    kept = []
    for piece, node in view:
        first, end = max(start, 0), min(start + count, piece.channels)
        if first < end:
            kept.append((piece._replace(start=piece.start + first, channels=end - first), node))
        start -= piece.channels
    return kept
