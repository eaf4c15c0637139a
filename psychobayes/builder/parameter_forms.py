"""Chooses which of a parameter's two forms carries a prior or a constraint."""

from psychobayes.errors import ModelError
from psychobayes.spec import Description, Parameter


def claimed_form(description: Description, row: Parameter) -> Parameter | None:
    """The row that the user has already spoken of, if it is the other form of this one."""
    if not row.derived or row.dual is None:
        return None
    duals = (description[str(member.dual)] for member in _companions(description, row))
    return next((dual for dual in duals if dual.constrained or dual.own_prior), None)


def make_primary(description: Description, row: Parameter) -> None:
    """Let a derived row change places with its other form."""
    if not row.derived:
        return
    if row.dual is None:
        raise ModelError(
            f"{row.name} is derived from {row.formula or 'other parameters'}. "
            "Put the prior or constraint on those."
        )
    claimed = claimed_form(description, row)
    if claimed is not None:
        raise ModelError(
            f"{row.name} and {claimed.name} are two forms of the same parameters. "
            f"Put priors and constraints on {row.kind} or on {claimed.kind}, not on both."
        )
    for member in _companions(description, row):
        dual = description[str(member.dual)]
        member.derived, dual.derived = False, True
        # Only a 0 is fixed by default on either form, and it is the same in both.
        member.value, dual.value = dual.value, None


def settable(rows: list[Parameter]) -> list[Parameter]:
    """The rows of a broad name that can take a prior or constraint; all, if none can."""
    return [row for row in rows if not row.derived or row.dual is not None] or rows


def _companions(description: Description, row: Parameter) -> list[Parameter]:
    """Ordered boundaries change form together."""
    for ordering in description.orderings:
        if ordering.intrinsic and row.name in ordering.names:
            return [description[name] for name in ordering.names]
    return [row]
