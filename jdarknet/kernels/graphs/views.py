"""Finding the pieces of a map that a graph makes by concatenating, slicing, upsampling, or a formula."""

from collections.abc import Mapping, Sequence

from jdarknet.kernels.graphs.formulas import Formula
from jdarknet.kernels.graphs.jaxprs import Equation, Node
from jdarknet.kernels.nests.maps import Piece

_MOST_PIECES = 4  # each adds to a kernel's code

View = list[tuple[Piece, Sequence[Node]]]  # each piece, with the inputs of its formula


class Views(dict[Node, View]):
    """The view of each map that is asked for. `formulas` has those that are a formula of their writer's operands."""

    def __init__(self, writers: Mapping[Node, Equation], formulas: Mapping[Node, Formula]) -> None:
        self._writers, self._formulas = writers, formulas

    def __missing__(self, node: Node) -> View:
        whole = Piece(node.shape[-1], 0, node.shape[-1])
        view = self._moved(node, self._writers[node]) if node in self._writers and len(node.shape) == 4 else None
        if node in self._formulas:
            view = [(whole._replace(formula=self._formulas[node]), self._writers[node].operands)]
        self[node] = view if view and len(view) <= _MOST_PIECES else [(whole, [node])]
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
        return [(piece._replace(repeat=piece.repeat * n), nodes) for piece, nodes in self[spread.operands[0]]]


def _channels(view: View, start: int, count: int) -> View:
    kept = []
    for piece, nodes in view:
        first, end = max(start, 0), min(start + count, piece.channels)
        if first < end:
            kept.append((piece._replace(start=piece.start + first, channels=end - first), nodes))
        start -= piece.channels
    return kept
