"""Groups calls that do the same into pieces, and ranks those by what could be saved."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernel_mcp.models.calls import PieceCall


@dataclass(frozen=True, eq=False)
class ModelPiece:
    """All the calls of one module class or function that run the same operators. Shares are of the whole model."""

    name: str
    calls: Sequence[PieceCall]
    share: float
    saving: float
    own_saving: float
    """The part of `saving` that is not in the pieces that it calls."""

    @property
    def instances(self) -> int:
        return len({call.site for call in self.calls})

    @property
    def is_library_call(self) -> bool:
        """Whether its one large step is a matrix product, a convolution or attention."""
        steps = [step for step in self.calls[0].steps if step.nbytes]
        return bool(steps) and steps[0].flops > 0 and len(steps) == 1

    def holds(self, other: "ModelPiece") -> bool:
        """Return whether any call of the other is made within a call of this one."""
        own = set(self.calls)
        return any(above in own for call in other.calls for above in _above(call))


def _above(call: PieceCall) -> Iterator[PieceCall]:
    while call.parent:
        yield (call := call.parent)


def rank_pieces(calls: Sequence[PieceCall]) -> list[ModelPiece]:
    """Return the pieces that cost anything, with the most promising first."""
    whole = sum(call.seconds for call in calls if call.parent is None)
    groups: dict[object, list[PieceCall]] = defaultdict(list)
    below: dict[PieceCall | None, float] = defaultdict(float)
    for call in calls:
        groups[call.form].append(call)
        below[call.parent] += call.saving
    ranked = sorted(
        (own for own in groups.values() if any(call.seconds for call in own)),
        key=lambda own: -sum(call.seconds for call in own),
    )
    pieces, counts = [], Counter[str]()
    for own in ranked:
        name = own[0].site.name
        counts[name] += 1
        pieces.append(
            ModelPiece(
                name=name if counts[name] == 1 else f"{name}_{counts[name]}",
                calls=own,
                share=sum(call.seconds for call in own) / whole,
                saving=sum(call.saving for call in own) / whole,
                own_saving=sum(max(call.saving - below[call], 0) for call in own) / whole,
            )
        )
    # Fusing work into a library's matrix product is much harder than fusing the work around it.
    return sorted(pieces, key=lambda piece: -piece.own_saving / (2 if piece.calls[0].flops else 1))
