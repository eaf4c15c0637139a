"""Which answers are an item's categories, and in what order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.data import parse_errors
from psychobayes.data.cell_values import Answer, as_answers, factorize, fold, in_order, without
from psychobayes.data.encoded_data import MISSING
from psychobayes.data.end_categories import check_end_categories
from psychobayes.data.responses import Responses
from psychobayes.errors import DataError, listing

MAX_CATEGORIES = 30
_USUAL_MISSING_CODES = {8, 9, 77, 88, 97, 98, 99, 777, 888, 997, 998, 999, 9999}


@dataclass(frozen=True)
class Coding:
    """How an item's answers become category positions."""

    categories: tuple[Answer, ...]
    missing: tuple[Answer, ...] = ()
    key: tuple[Answer, ...] = ()
    scored: bool = False  # answers count as wrong or right, by the key
    wrong: tuple[Answer, ...] = ()  # codes that count as the lowest category

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the modelled categories."""
        return ("0", "1") if self.scored else tuple(map(str, self.categories))

    @property
    def keyed(self) -> list[bool]:
        """Whether each answer in `categories` is right."""
        return [not without([answer], self.key) for answer in self.categories]

    def encode(self, responses: Responses, item: str) -> Array:
        """The category position of each cell, or MISSING."""
        coding = self._for(responses, item)
        levels = coding.keyed if coding.scored else range(len(coding.categories))
        lookup = dict(zip(map(fold, coding.categories), map(int, levels)))
        # What later data say of a code overrides what the fitted data said.
        for missing, wrong in (
            (coding.missing, coding.wrong),
            (responses.missing.get(item, ()), responses.wrong.get(item, ())),
        ):
            lookup |= dict.fromkeys(map(fold, missing), MISSING) | dict.fromkeys(
                map(fold, wrong), 0
            )
        position, answers = factorize(responses.column(item))
        _check_known(
            item, without(responses.answers(item), coding.missing + coding.wrong), coding.categories
        )
        # Only a row with a count of 0 can still hold an unknown answer.
        codes = [MISSING if x is None else lookup.get(fold(x), MISSING) for x in answers]
        return np.array(codes, np.int8)[position]

    def decode(self, codes: Array, rng: np.random.Generator) -> Array | pd.Categorical:
        """Answers as the data spelled them. A scored item's options are picked at random."""
        if self.scored:
            wrong, right = (np.flatnonzero(np.equal(self.keyed, score)) for score in (0, 1))
            codes = np.where(codes, rng.choice(right, len(codes)), rng.choice(wrong, len(codes)))
        if any(isinstance(answer, str) for answer in self.categories):
            return pd.Categorical.from_codes(codes, self.categories, ordered=True)
        return np.array(self.categories)[codes]

    def _for(self, responses: Responses, item: str) -> Coding:
        """This coding, with the key that later data bring along."""
        key, declared = responses.key.get(item), _declared(responses, item, by_dtype=False)
        if key and (self.scored or (len(self.labels) == 2 and not self.key)):
            options = declared or [*self.categories, *key]
            if not declared and not self.scored:
                answers = without(responses.answers(item), self.missing + self.wrong)
                _check_unseen_options(item, answers, key)
                options += answers
            return replace(self, categories=tuple(without(options, ())), key=key, scored=True)
        if declared and list(map(fold, declared)) != list(map(fold, self.categories)):
            raise DataError(
                f"Item {item!r} is declared with categories {declared}, but the model has "
                f"{list(self.categories)}. Recode the answers to the model's."
            )
        return self


def infer_codings(
    responses: Responses, items: Sequence[str], ordered: bool, shared: bool = False
) -> dict[str, Coding]:
    """Codings for the items of one module, which help to settle each other's categories.

    With ``shared``, all items have the same categories. Whatever is ambiguous is refused.
    """
    seen = {item: responses.answers(item) for item in items}
    declared = {item: _declared(responses, item) for item in items}
    for item, answers in seen.items():
        _check_answers(item, answers, declared[item])
    keyed = [item for item in items if item in responses.key]
    options = _pool([declared[item] or seen[item] for item in keyed])
    scale = _pool([declared[item] or seen[item] for item in items if item not in keyed])
    tops = [_top(declared[item] or seen[item]) for item in items if item not in keyed]

    codings = {}
    for item, answers in seen.items():
        key = responses.key.get(item, ())
        if declared[item]:
            categories = declared[item]
        elif ordered and not key:
            categories = _ordered_categories(item, answers, scale, shared)
            _check_top(item, answers, tops)
        else:
            _check_options(item, answers, options if key else scale)
            parse_errors.check_labels_among_codes(item, _sort_codes_first(answers))
            categories = options if ordered else in_order(answers)
        if without(key, categories):
            raise DataError(
                f"The key of item {item!r} is {listing(map(repr, key))}, but its options are "
                f"{categories}. Correct the key, or list all options under categories=."
            )
        if len(categories) < 2 or (key and not without(categories, key)):
            raise DataError(
                f"Item {item!r} has only the answer {listing(categories)}. List its possible "
                "answers under categories=, or leave the item out."
            )
        if not ordered and categories != [0, 1] and responses.holds_wrong(item):
            raise DataError(
                f"The answers to {item!r} have no order, so none is the wrong one. Leave it "
                "out of wrong=, so that the code is an answer of its own, or make it missing=."
            )
        missing, wrong = responses.missing.get(item, ()), responses.wrong.get(item, ())
        codings[item] = Coding(tuple(categories), missing, key, ordered and bool(key), wrong)
    if ordered:
        _check_end_categories(responses, codings)
    return codings


def _check_end_categories(responses: Responses, codings: dict[str, Coding]) -> None:
    """Test the end categories of the items whose order the user did not give in categories=."""
    testable = {
        item: coding.categories
        for item, coding in codings.items()
        if len(coding.labels) > 2 and item not in responses.categories
    }
    if testable and len(codings) > 1:
        codes = {item: coding.encode(responses, item) for item, coding in codings.items()}
        check_end_categories(codes, responses.counts, testable)


def _declared(responses: Responses, item: str, by_dtype: bool = True) -> list[Answer]:
    categories = responses.categories.get(item, ())
    if len(without(categories, ())) < len(categories):
        raise DataError(f"The categories of item {item!r} repeat a value: {list(categories)}.")
    dtype = responses.column(item).dtype
    missing = responses.missing.get(item, ()) + responses.wrong.get(item, ())
    if not categories and by_dtype and isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        categories = as_answers(dtype.categories)
        labels = without(categories, missing)
        parse_errors.check_text(item, labels)
        parse_errors.check_labels_among_codes(item, labels)
        _check_options(item, labels, labels)
    return without(categories, missing)


def _pool(answers: list[list[Answer]]) -> list[Answer]:
    return in_order(without((answer for some in answers for answer in some), ()))


def _sort_codes_first(answers: list[Answer]) -> list[Answer]:
    return sorted(answers, key=lambda answer: isinstance(answer, str) and len(answer) > 1)


def _check_answers(item: str, answers: list[Answer], declared: list[Answer]) -> None:
    if not answers:
        raise DataError(f"Item {item!r} has no responses. Leave it out of the model.")
    if declared:
        _check_known(item, answers, declared)
    else:
        parse_errors.check_text(item, answers)
    count = len(declared or answers)
    if count > MAX_CATEGORIES:
        raise DataError(
            f"Item {item!r} has {count} categories; the limit is {MAX_CATEGORIES}. If it is an id "
            "or a continuous variable, leave it out of the items; otherwise merge categories."
        )


def _check_known(item: str, answers: list[Answer], categories: Sequence[Answer]) -> None:
    unknown = without(answers, categories)
    if unknown:
        parse_errors.check_text(item, unknown)
        raise DataError(
            f"Item {item!r} holds {listing(map(repr, unknown))}, not among its categories "
            f"{list(categories)}. If that means no answer, use pb.Responses(frame, "
            f"missing={unknown[:8]}); if it is an answer, fit the model with it under categories=."
        )


def _stray(item: str, strays: Sequence[Answer], rest: Sequence[Answer]) -> DataError:
    among = f" among the codes {listing(rest, 12)}" if rest else ""
    return DataError(
        f"Item {item!r} holds {listing(map(repr, strays))}{among}. If that means no answer, use "
        f"pb.Responses(frame, missing={list(strays)}). If it is an answer, list all possible "
        "answers, in order, under categories=."
    )


def _check_unseen_options(item: str, answers: list[Answer], key: tuple[Answer, ...]) -> None:
    """Check the options of an item that was fitted as 0/1, where any of them would score 0."""
    parse_errors.check_text(item, answers)
    parse_errors.check_labels_among_codes(item, _sort_codes_first(_pool([answers, list(key)])))
    _check_options(item, answers, _pool([answers, list(key)]))
    if answers and {isinstance(x, str) for x in key}.isdisjoint(
        isinstance(x, str) for x in answers
    ):
        raise DataError(
            f"The key of item {item!r} is {listing(map(repr, key))}, but its answers are "
            f"{answers}. Correct the key, or list all options under categories=."
        )


def _top(answers: list[Answer]) -> float:
    return max((answer for answer in answers if not isinstance(answer, str)), default=0)


def _check_top(item: str, answers: list[Answer], tops: list[float]) -> None:
    """After a scale of 1-7, the codes 8 and 9 leave no gap; only the other items betray them."""
    strays = [answer for answer in answers if answer in (8, 9)]
    if strays and _top(answers) <= 9 and np.median(tops) < 8:
        raise _stray(item, strays, without(answers, strays))


def _check_options(item: str, answers: list[Answer], pool: list[Answer]) -> None:
    """Options may be any values, except a usual missing code set apart from a plain run."""
    numbers = [answer for answer in pool if not isinstance(answer, str)]
    usual = [x for x in numbers if x in _USUAL_MISSING_CODES or x < 0]
    rest = [x for x in numbers if x not in usual]
    if rest and len(rest) != max(rest) - min(rest) + 1:
        usual = [x for x in usual if x < 0 or x > max(rest)]
    apart = [x for x in usual if x < 0 or not rest or _has_gap(numbers, max(rest), x)]
    strays = [answer for answer in answers if answer in apart]
    if strays and len(apart) < len(pool) and not _symmetric(numbers):
        raise _stray(item, strays, without(answers, strays))


def _has_gap(codes: Sequence[float], low: float, high: float) -> bool:
    return sum(low <= code <= high for code in codes) < high - low + 1


def _symmetric(codes: Sequence[float]) -> bool:
    """Whether negative codes belong to a scale such as -2 to 2. Among 0/1, -1 need not."""
    low, high = min(codes), max(codes)
    return sorted(codes) == [-1, 1] or (low == -high < -1 and not _has_gap(codes, low, high))


def _ordered_categories(
    item: str, answers: list[Answer], scale: list[Answer], shared: bool
) -> list[Answer]:
    """The run of whole numbers that an item's answers span."""
    text = [answer for answer in answers if isinstance(answer, str)]
    if len(text) == len(answers):
        raise DataError(
            f"Item {item!r} has text answers ({listing(map(repr, text))}), whose order is unknown. "
            "List them, lowest first, in pb.Responses(frame, categories=[...]), use an ordered "
            "Categorical, or give the right option under key=."
        )
    codes = sorted(answer for answer in answers if isinstance(answer, int))
    if len(codes) < len(answers):
        raise _stray(item, without(answers, codes), codes)
    pool = [code for code in scale if isinstance(code, int)]
    if pool == [-1, 1]:
        return [-1, 1]
    # The run around 0 may be a signed scale, whatever codes lie beyond it.
    run = [x for x in pool if not _has_gap(pool, min(x, 0), max(x, 0))]
    lowest = run[0] if run and _symmetric(run) else 0
    strays = [x for x in codes if x < lowest]
    for low, high in pairwise(codes[len(strays) :]):
        # A gap is an unused category only if other items use it, and nothing hints otherwise.
        if _has_gap(pool, low, high) or (high - low > 2 and codes[-1] in _USUAL_MISSING_CODES):
            strays += [x for x in codes if x > low]
            break
    if strays:
        raise _stray(item, strays, without(codes, strays))
    if (shared or len(codes) == 1) and not _has_gap(pool, pool[0], pool[-1]):
        codes = pool
    return list(range(codes[0], codes[-1] + 1))
