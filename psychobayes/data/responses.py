"""`Responses`: how to read a frame."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.data import parse_errors
from psychobayes.data.cell_values import Answer, as_answers, factorize, in_order, tidy, without
from psychobayes.data.encoded_data import Reading
from psychobayes.data.long_format import features_of, widen
from psychobayes.errors import DataError, listing

type ByColumn = Mapping[Any, Any] | pd.Series


class Responses:
    """A wide frame, one row a person, with what is needed to read it.

    Parameters
    ----------
    frame
        The data. Empty cells are left out of the likelihood.
    person
        The column of ids that indexes results. By default, the frame's index does.
    missing
        Codes that mean "no answer": a list for all items, or a dict by column.
    categories
        The possible answers, lowest first: a list for all items, or a dict by column.
    key
        The right option (or a list of them) by item. Keyed items are scored 0/1, except under
        the nominal family, which keeps the options.
    counts
        The column that says how many persons gave each row's pattern.
    weights
        The column of sampling weights. Their scale does not matter.
    wrong
        Codes that count as an item's lowest category, such as that of an omitted answer: a list
        for all items, or a dict by column.
    equivalent
        Whether booklets were assigned at random, which links those that share no item.

    Examples
    --------
    >>> frame = pd.DataFrame({"id": ["ann", "bo"], "q1": ["A", "C"], "q2": ["B", "-"]})
    >>> Responses(frame, person="id", missing=["-"], key={"q1": "A", "q2": "B"})
    <Responses: 2 rows, 2 columns>
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        person: Hashable | None = None,
        missing: Iterable[Any] | ByColumn | Answer = (),
        categories: Iterable[Any] | ByColumn = (),
        key: ByColumn | None = None,
        counts: Hashable | None = None,
        weights: Hashable | None = None,
        wrong: Iterable[Any] | ByColumn | Answer = (),
        equivalent: bool = False,
    ) -> None:
        self.frame, self.equivalent = _checked(frame), equivalent
        if isinstance(person, list):
            raise DataError(
                f"person= takes one column. For ids in several, use frame.set_index({person})."
            )
        roles = (None if role is None else tidy(role) for role in (person, counts, weights))
        self.reading = Reading(*roles)
        if self.reading.person is not None:
            self._index_by(self.reading.person)
        if isinstance(key, pd.DataFrame):  # as read from a file, with the items as its index
            key = key.squeeze("columns")
        if key is not None and not isinstance(key, Mapping | pd.Series):
            raise DataError("key= takes a dict or Series from each item to its right option.")
        _check_listed(categories)
        self.missing = self._by_column(missing)
        # A list of missing codes is for items; only a dict says that it holds for a covariate.
        self.missing_by_name = self.missing if isinstance(missing, Mapping | pd.Series) else {}
        self.wrong = self._by_column(wrong)
        for name, codes in self.wrong.items():
            if both := without(codes, without(codes, self.missing.get(name, ()))):
                raise DataError(f"{listing(both)} is both missing= and wrong= in {name!r}.")
        self.categories = self._by_column(categories)
        self.key = self._by_column(key if key is not None else ())
        self.counts = self._counts()
        self.weights = self._weights()

    @classmethod
    def from_long(
        cls, frame: pd.DataFrame, person: Hashable, item: Hashable, response: Hashable, **rest: Any
    ) -> Responses:
        """Read a frame with one row a response. Other arguments are those of `Responses`.

        Persons and items keep the order in which they first appear. Columns that are constant
        within each person are kept, for use as weights or groups. In a dict for ``missing`` or
        ``categories``, the response column stands for all items.

        >>> long = pd.DataFrame({"id": [1, 1, 2], "q": ["a", "b", "a"], "y": [0, 1, 1]})
        >>> Responses.from_long(long, person="id", item="q", response="y").items
        ['a', 'b']
        """
        names = [tidy(name) for name in (person, item, response)]
        source = cls(_with_levels(_checked(frame), names))
        for name in names:
            source.column(name)
        wide, items, varying = widen(source.frame, *names)
        for role in ("counts", "weights"):
            if (name := tidy(rest.get(role))) in varying:
                raise DataError(varying[name])
        for option in ("missing", "wrong", "categories"):
            setting = rest.get(option)
            if isinstance(setting, Mapping) and response in setting and names[2] not in wide:
                by_item = {name: value for name, value in setting.items() if name != response}
                rest[option] = dict.fromkeys(items, setting[response]) | by_item
        responses = cls(wide, person=person, **rest)
        responses._items, responses.varying = items, varying
        features = features_of(source.frame.drop(columns=[names[0], names[2]]), names[1])
        responses.features, responses.varying_by_item = features
        return responses

    @classmethod
    def from_ratings(
        cls,
        frame: pd.DataFrame,
        person: Hashable,
        rater: Hashable,
        criteria: Iterable[Hashable],
        **rest: Any,
    ) -> Responses:
        """Read a frame with one row for each person and rater, and one column a criterion.

        Each criterion and rater make a column ``"<criterion> by <rater>"``. Other arguments are
        those of `Responses`; in a dict, a criterion stands for all its raters.

        >>> rows = pd.DataFrame({"id": [1, 1, 2], "judge": ["a", "b", "a"], "style": [0, 1, 1]})
        >>> Responses.from_ratings(rows, "id", "judge", ["style"]).items
        ['style by a', 'style by b']
        """
        names = [tidy(name) for name in ([criteria] if isinstance(criteria, str) else criteria)]
        source = cls(_with_levels(_checked(frame), ids := [tidy(person), tidy(rater)]))
        for name in (*ids, *names):
            source.column(name)
        columns, rated, wide, varying = {}, {}, pd.DataFrame(), dict[str, str]()
        for name in names:
            others = source.frame.drop(columns=[other for other in names if other != name])
            wide, raters, varying = widen(others, ids[0], ids[1], name)
            for own in (own for own in raters if wide[own].notna().any()):
                columns[f"{name} by {own}"], rated[f"{name} by {own}"] = wide[own], (name, own)
            wide = wide.drop(columns=raters)
        for option in (
            o for o in ("missing", "wrong", "categories") if isinstance(rest.get(o), Mapping)
        ):
            given = {tidy(name): value for name, value in rest[option].items()}
            rest[option] = {
                column: given[own[0]] for column, own in rated.items() if own[0] in given
            }
            rest[option] |= {name: value for name, value in given.items() if name not in names}
        responses = cls(pd.concat([wide, pd.DataFrame(columns)], axis=1), person=person, **rest)
        responses._items, responses.rated, responses.varying = list(rated), rated, varying
        return responses

    _items: list[str] | None = None
    features: pd.DataFrame | None = None  # of long data: the columns that are constant by item
    varying: Mapping[str, str] = {}  # why a column of long data is not one of the persons
    varying_by_item: Mapping[str, str] = {}  # and why it is not a feature
    rated: Mapping[str, tuple[str, str]] = {}  # of ratings: each column's criterion and rater

    @property
    def columns(self) -> list[str]:
        """The columns other than ids, counts and weights."""
        return [name for name in self.frame.columns if name not in vars(self.reading).values()]

    @property
    def items(self) -> list[str]:
        """The items of long data; for wide data, the same as `columns`."""
        return self.columns if self._items is None else list(self._items)

    def __len__(self) -> int:
        return len(self.frame)

    def __repr__(self) -> str:
        return f"<Responses: {len(self):,} rows, {len(self.columns)} columns>"

    def column(self, name: str) -> pd.Series:
        """The column of that name, or an error that says why there is none."""
        if name in self.varying and name not in self.frame:
            raise DataError(self.varying[name])
        if name not in self.frame:
            raise parse_errors.absent_column(self.frame, name)
        column = self.frame[name]
        if isinstance(column, pd.DataFrame):
            raise DataError(f"The data have several columns named {name!r}. Rename or drop one.")
        return column

    def answers(self, name: str) -> list[Answer]:
        """The distinct answers that persons gave in a column, without its special codes."""
        answers = factorize(self.column(name)[self.counts > 0])[1]
        given = in_order(answer for answer in answers if answer is not None)
        return without(given, self.missing.get(name, ()) + self.wrong.get(name, ()))

    def holds_wrong(self, name: str) -> bool:
        """Whether a column has one of its ``wrong`` codes."""
        answers = factorize(self.column(name))[1] if name in self.wrong else []
        return len(without(answers, self.wrong.get(name, ()))) < len(without(answers, ()))

    def numbers(self, name: str, missing: Iterable[Answer] = ()) -> Array:
        """A column as floats, with NaN for empty cells and the given missing codes."""
        column, missing = self.column(name), tuple(missing)
        if pd.api.types.is_numeric_dtype(column):
            values = column.to_numpy(float, na_value=np.nan)
            values = np.where(
                np.isin(values, [m for m in missing if not isinstance(m, str)]), np.nan, values
            )
        else:
            position, answers = factorize(column)
            present = [(without([answer], missing) or [np.nan])[0] for answer in answers]
            text = [answer for answer in present if isinstance(answer, str)]
            parse_errors.check_text(name, text)
            if text:
                raise DataError(
                    f"Column {name!r} must hold numbers, but has {listing(map(repr, text), 3)}. "
                    "Correct those cells, or list them under missing= if they mean no answer."
                )
            values = np.array(present, float)[position]
        if np.isinf(values).any():
            raise DataError(f"Column {name!r} holds an infinite value. Correct it or empty it.")
        return values

    def _index_by(self, person: str) -> None:
        self.frame = _with_levels(self.frame, [person])
        self.frame = self.frame[self.frame.notna().any(axis=1)]  # blank spreadsheet rows
        ids = self.column(person)
        if ids.isna().any():
            raise DataError(
                f"Column {person!r} has no id in rows {listing(ids.index[ids.isna()])}."
            )
        if ids.duplicated().any():
            raise DataError(
                f"Column {person!r} repeats the ids {listing(ids[ids.duplicated()].unique())}. "
                "Give each person one row, or use Responses.from_long for one row a response."
            )
        self.frame = self.frame.set_index(person)

    def _by_column(self, setting: Any) -> dict[str, tuple[Answer, ...]]:
        if not isinstance(setting, Mapping | pd.Series):
            answers = as_answers(setting)
            return dict.fromkeys(self.columns, answers) if answers else {}
        by_column = {tidy(name): as_answers(values) for name, values in setting.items()}
        for name, answers in by_column.items():
            self.column(name)
            if not answers:
                raise DataError(f"The entry for {name!r} is empty. Fill it in or leave it out.")
        return by_column

    def amounts(self, name: str | None) -> Array:
        if name is None:
            return np.ones(len(self))
        if not pd.api.types.is_numeric_dtype(self.column(name)):
            for answer in factorize(self.column(name))[1]:
                if isinstance(answer, str):
                    parse_errors.check_decimal(name, answer)
                    raise DataError(f"Column {name!r} holds {answer!r}. Replace it with a number.")
        values = self.numbers(name)
        bad = ~(values >= 0)
        if bad.any():
            raise DataError(
                f"Column {name!r} is empty or negative in rows {listing(self.frame.index[bad])}. "
                "Counts and weights must be 0 or more."
            )
        if not values.any():
            raise DataError(f"Column {name!r} is 0 in every row, which leaves no data.")
        return values

    def _counts(self) -> Array:
        counts = self.amounts(self.reading.counts)
        if (counts % 1).any():
            raise DataError(
                f"Column {self.reading.counts!r} holds fractions, so it cannot count persons. "
                "Pass sampling weights as weights=."
            )
        return counts.astype(int)

    def _weights(self) -> Array:
        weights = self.amounts(self.reading.weights)
        if not weights[self.counts > 0].any():
            raise DataError("Every row has a count or a weight of 0, which leaves no data.")
        # Rounding makes a rescaled column give the very same weights.
        return np.round(weights / np.average(weights, weights=self.counts), 10)


def as_responses(data: Any, reading: Reading | None = None) -> Responses:
    """Wrap a plain frame, using those columns of an earlier `reading` that it has."""
    if isinstance(data, Responses):
        return data
    present = set(_checked(data).columns)
    roles = vars(reading or Reading())
    return Responses(data, **{role: name for role, name in roles.items() if name in present})


def _check_listed(categories: Any) -> None:
    by_column = isinstance(categories, Mapping | pd.Series)
    for listed in dict(categories).values() if by_column else [categories]:
        if isinstance(listed, set | frozenset | str | int):
            raise DataError(
                f"categories= takes a list of the possible answers, lowest first, not {listed!r}."
            )


def _with_levels(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The frame, with those of the names that are index levels made columns."""
    levels = [name for name in names if name in frame.index.names and name not in frame]
    return frame.reset_index(levels) if levels else frame


def _checked(frame: Any) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame):
        raise DataError(
            f"The data must be a pandas DataFrame, not a {type(frame).__name__}. Read files with "
            "pandas, wrap arrays in pd.DataFrame, and select one row with frame.iloc[[row]]."
        )
    if frame.empty:
        raise DataError("The data have no rows or no columns.")
    parse_errors.check_separator(frame)
    return frame.set_axis([tidy(name) for name in frame.columns], axis=1)
