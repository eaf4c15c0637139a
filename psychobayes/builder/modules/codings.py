"""The categories of a module's items: from the data, from an earlier model, or as given."""

from collections.abc import Mapping

from psychobayes.builder.base import Draft
from psychobayes.data import MAX_CATEGORIES, Coding, Responses, infer_codings
from psychobayes.data.covariance_input import check_not_covariance_matrix
from psychobayes.errors import DataError, ModelError


def item_codings(
    draft: Draft,
    items: list[str],
    categories: int | Mapping[str, int] | None,
    ordered: bool | None,
    shared: bool = False,
) -> dict[str, Coding]:
    """With ``ordered=None``, answers are unordered, but a key still scores them."""
    counts = categories if isinstance(categories, Mapping) else dict.fromkeys(items, categories)
    if any(count not in (None, *range(2, MAX_CATEGORIES + 1)) for count in counts.values()):
        raise ModelError(
            f"categories= of a module is a number from 2 to the limit of {MAX_CATEGORIES}. "
            "To list the answers in your data, use pb.Responses(frame, categories=[...])."
        )
    responses = draft.responses
    if draft.earlier is not None:
        return {name: draft.earlier.items[name].coding for name in items}
    if responses is None:
        return {name: Coding(tuple(range(counts.get(name) or 2))) for name in items}
    for role, name in vars(responses.reading).items():
        if name in items:
            raise ModelError(f"Column {name!r} is given as {role}=. Leave it out of the items.")
    check_not_covariance_matrix(responses.frame, items, allow_integers=True)
    if ordered is None:
        codings = _unordered(responses, items)
    else:
        codings = infer_codings(responses, items, ordered, shared)
    for name, coding in codings.items():
        if counts.get(name) not in (None, len(coding.labels)):
            raise DataError(
                f"Item {name!r} has {len(coding.labels)} categories, not {counts[name]}. "
                "List them in pb.Responses(frame, categories=[...])."
            )
    return codings


def _unordered(responses: Responses, items: list[str]) -> dict[str, Coding]:
    """An item that everyone answered alike takes the scale of the other binary ones."""
    seen = {name: responses.answers(name) for name in items}
    binary = [n for n in items if len(seen[n]) <= 2 and all(isinstance(x, int) for x in seen[n])]
    lone = [name for name in binary if len(seen[name]) == 1]
    scored = [name for name in items if name in responses.key or (lone and name in binary)]
    codings = infer_codings(responses, scored, ordered=True)
    codings |= infer_codings(responses, [n for n in items if n not in scored], ordered=False)
    return {name: codings[name] for name in items}


def check_binary(name: str, coding: Coding, family: str, others: str) -> None:
    if len(coding.labels) != 2:
        raise DataError(
            f"Item {name!r} has the categories {', '.join(coding.labels)}, but the {family} "
            f"family takes two. Give pb.Responses the missing= codes or the key=, or use {others}."
        )
