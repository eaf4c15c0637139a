"""Draws from full conditionals: normal, Dirichlet and inverse Wishart.

Each takes the likelihood times a prior of its own family. That is the parameter's prior if it can
be; otherwise, and under limits or orders, the Metropolis-Hastings ratio of `Update` corrects it.
"""

from collections.abc import Callable

import numpy as np

from psychobayes._util.arrays import Array, positions
from psychobayes.inference.gibbs.equations import EquationTerms
from psychobayes.inference.gibbs.factor_graph import Members, Target
from psychobayes.inference.gibbs.metropolis import Update
from psychobayes.inference.gibbs.state import OVER_RELAXATION, State, Terms
from psychobayes.spec import Prior
from psychobayes.spec.parameters import CORRELATIONS


class Conjugate(Update):
    from_likelihood = True

    def describe(self, family: str, conjugate: Callable[[Prior], bool]) -> None:
        target, slots = self.target, self.members.ravel()
        rows, region = [target.layout.free[slot] for slot in slots], target.prior.region
        others = {r.prior.distribution for r in rows if r.prior and not conjugate(r.prior)}
        remainders = {own[0] for kind, own in target.layout.closures if kind != "simplex"}
        remainders |= {n for n, row in enumerate(target.layout.rows) if row.kind == "_slack"}
        restricted = any(
            region.ordered(slot)
            or (row.prior and (region.lower[slot], region.upper[slot]) != row.prior.support)
            or any((Terms.PRIOR, n) in target.touches[slot] for n in remainders)
            for slot, row in zip(slots, rows)
        )
        self.update = f"{family} draw" + ", Metropolis-corrected" * bool(others or restricted)
        self.why = "the likelihood and the prior are conjugate"
        if others:
            self.why = f"the likelihood has this form, but the {min(others)} prior does not"
        elif restricted:
            self.why = "the prior is conjugate, but a constraint restricts it"


class NormalDraw(Conjugate):
    """Regression coefficients, given the latent variables and any latent responses."""

    def __init__(self, target: Target, members: Members) -> None:
        super().__init__(target, members)
        layout = target.layout
        augmented = not any(isinstance(terms, EquationTerms) for terms, _ in self.touched)
        self._memory = OVER_RELAXATION * augmented
        self.describe("over-relaxed " * augmented + "normal", _is_normal)
        draws = target.prior.prior.draw(np.random.default_rng(0), 200)[:, members]
        low, middle, high = np.quantile(draws, [0.16, 0.5, 0.84], axis=0)
        # Mean and SD are numbers or slots. For another prior, a wider normal stands in.
        self._numbers = np.stack([middle, high - low])
        self._slots = np.full(self._numbers.shape, layout.index(None))
        for place, slot in np.ndenumerate(members):
            if (prior := layout.free[slot].prior) and _is_normal(prior):
                for n, value in enumerate(prior.terms.values()):
                    named = isinstance(value, str)
                    self._numbers[n, *place] = 0 if named else value
                    self._slots[n, *place] = layout.index(value if named else None)
        one, other = (self._slopes(target.somewhere(seed)) for seed in (0, 1))
        self._constant = one if all(map(np.allclose, one, other)) else None

    def _slopes(self, values: Array) -> list[Array]:
        """By terms: how each linear input moves with each parameter of its member."""
        moved = np.tile(values, (self.members.shape[1], 1))
        for own, slots in zip(moved, self.members.T):
            own[slots] += self.target.typical[slots]
            self.target.derived(own)
        units = np.vstack([self.target.typical[self.members], np.ones(len(moved))])
        return [
            (moved.T[terms.linear] - values[terms.linear][..., None]) / units[owner, None]
            for terms, owner in self.touched[1:]
        ]

    def propose(self, state: State, rng: np.random.Generator) -> tuple[Array, Array]:
        old, (mu, sigma) = state.values[self.members], self._numbers + state.values[self._slots]
        count, size = old.shape
        gradient, precision = np.zeros((count + 1, size)), np.zeros((count + 1, size, size))
        for (terms, owner), slopes in zip(
            self.touched[1:], self._constant or self._slopes(state.values)
        ):
            pull, bend = terms.quadratic(state)
            np.add.at(gradient, owner, np.vecmat(pull, slopes))
            np.add.at(precision, owner, slopes.mT @ bend @ slopes)
        weight = sigma**-2.0
        precision = precision[:-1] + weight[..., None] * np.eye(size)
        noise = np.matvec(np.linalg.cholesky(precision), rng.standard_normal(old.shape))
        pull = (1 - self._memory) * (gradient[:-1] + weight * (mu - old))
        pull += np.sqrt(1 - self._memory**2) * noise
        new = old + np.linalg.solve(precision, pull[..., None])[..., 0]
        return new, 0.5 * (weight * ((new - mu) ** 2 - (old - mu) ** 2)).sum(axis=1)


def _is_normal(prior: Prior) -> bool:
    return prior.distribution == "Normal" and prior.arguments.keys() == {"mu", "sigma"}


def normal_draws(target: Target) -> list[Update]:
    """A slope and a difficulty enter as a product, so each is linear only given the other."""
    inputs = positions(
        [s for t in target.likelihood if t.linear is not None for s in t.linear.flat]
    )
    base = target.somewhere(0)

    def linear(member: list[int]) -> bool:
        moved = np.tile(base, (2, 1))
        moved[:, member] += np.outer([0.3, 0.6], target.typical[member])
        near, far = (target.derived(own)[inputs] - base[inputs] for own in moved)
        return bool(np.allclose(far, 2 * near, rtol=1e-7, atol=0))

    members = []
    for member in target.together(target.only_as("linear")):
        members += [member] if linear(member) else [[slot] for slot in member if linear([slot])]
    return [NormalDraw(target, batch) for batch in target.batches(members)]


class DirichletDraw(Conjugate):
    """Probabilities, given the counts. A member's last part is its remainder, or its complement."""

    def __init__(self, target: Target, members: Members, tallies: Tallies) -> None:
        super().__init__(target, members)
        layout, self.tallies = target.layout, tallies
        self.describe("Dirichlet" if members.shape[1] > 1 else "beta", _counts_as_cases)
        last = [tallies.remainders.get(slot, layout.size + slot) for slot in members[:, 0]]
        self._parts = np.column_stack([members, last])
        self._cases = np.ones(self._parts.shape)
        for place, part in np.ndenumerate(self._parts):
            prior = layout.rows[part % layout.size].prior
            if prior and _counts_as_cases(prior):
                self._cases[place] = list(prior.terms.values())[-1 if part >= layout.size else 0]

    def propose(self, state: State, rng: np.random.Generator) -> tuple[Array, Array]:
        counts = self.tallies.of(state, [terms for terms, _ in self.touched[1:]])
        old = np.maximum(np.append(state.values, 1 - state.values)[self._parts], 1e-300)
        new = rng.standard_gamma(self._cases + counts[self._parts])
        new = np.maximum(new * (old.sum(axis=1) / new.sum(axis=1))[:, None], 1e-300)
        return new[:, :-1], ((self._cases - 1) * (np.log(old) - np.log(new))).sum(axis=1)


def _counts_as_cases(prior: Prior) -> bool:
    shapes = prior.arguments.keys() <= {"a", "alpha", "beta"} and not prior.parents
    return prior.distribution in ("Beta", "Dirichlet") and shapes


class Tallies:
    """Sorts the terms' counts by part: a slot for p, or the layout's size plus that for 1 - p."""

    def __init__(self, target: Target) -> None:
        layout = self.layout = target.layout
        closures = layout.description.closures
        long = [
            slots
            for closure, (kind, slots) in zip(closures, layout.closures)
            if kind == "simplex" and len(slots) > 2 and not closure.slack
        ]
        self.remainders = {int(slot): int(slots[0]) for slots in long for slot in slots}
        self.parts: dict[int, Array] = {}
        self.unfit: set[int] = set()
        for terms in target.likelihood:
            if terms.counted is not None:
                self.parts[terms.key] = positions(list(map(self._part, *terms.counted)))

    def _part(self, slot: int, complement: bool) -> int:
        layout, sums = self.layout, self.layout.sum_of(slot)
        if slot in self.remainders and not complement:
            return slot
        if not sums and slot not in self.remainders:
            return slot + layout.size * complement
        varying = [(weight, powers) for weight, powers in sums if powers]
        if len(varying) == 1 and list(varying[0][1].values()) == [1]:
            weight, (other,) = varying[0]
            constant = sum(number for number, powers in sums if not powers)
            if constant == 0 and not complement:
                return self._part(other, False)
            if (constant, weight) == (1, -1) and slot not in self.remainders:
                return self._part(other, not complement)
        self.unfit |= layout.ancestry([slot])
        return layout.size - 1

    def of(self, state: State, counted: list[Terms]) -> Array:
        size = 2 * self.layout.size
        return np.sum([np.bincount(self.parts[t.key], t.counts(state), size) for t in counted], 0)


def dirichlet_draws(target: Target) -> list[Update]:
    tallies, members = Tallies(target), {}  # type: ignore[var-annotated]
    for slot in (slot for slot in target.only_as("counted") if slot not in tallies.unfit):
        members.setdefault(tallies.remainders.get(slot, slot), []).append(slot)
    # A remainder that enters in another form has made all of its simplex unfit.
    return [DirichletDraw(target, batch, tallies) for batch in target.batches(members.values())]


class WishartDraw(Conjugate):
    """A variance, or all of a covariance matrix, given the residuals (Bartlett 1933)."""

    def __init__(self, target: Target, members: Members, size: int) -> None:
        super().__init__(target, members)
        rows, self.size = target.layout.free, size
        self.describe("inverse Wishart" if size > 1 else "inverse gamma", self._conjugate)
        self._pairs = np.tril_indices(size, -1)
        self._standardized = np.array(
            [rows[slot].role in CORRELATIONS for slot in members[0, size:]]
        )
        self._freedom = np.full(len(members), float(size))
        self._scatter = 1e-3 * target.typical[members[:, :size], None] * np.eye(size)
        for n, prior in enumerate(rows[slot].prior for slot in members[:, 0]):
            if prior and self._conjugate(prior):
                self._freedom[n], self._scatter[n] = (2 * x for x in prior.terms.values())

    def _conjugate(self, prior: Prior) -> bool:
        shapes = prior.arguments.keys() == {"alpha", "beta"} and not prior.parents
        return prior.distribution == "InverseGamma" and shapes and self.size == 1

    def propose(self, state: State, rng: np.random.Generator) -> tuple[Array, Array]:
        count, size, (i, j) = len(self.members), self.size, self._pairs
        persons, scatter = np.zeros(count + 1), np.zeros((count + 1, size, size))
        for terms, owner in self.touched[1:]:
            assert isinstance(terms, EquationTerms)
            own = terms.residuals(state, state.values)
            persons += np.bincount(owner, own[0], count + 1)
            np.add.at(scatter, owner, own[1])
        freedom = (self._freedom + persons[:-1])[:, None] - np.arange(size)
        lower = np.sqrt(rng.chisquare(freedom))[..., None] * np.eye(size)
        lower[:, i, j] = rng.standard_normal((count, len(i)))
        root = np.linalg.solve(lower, np.linalg.cholesky(scatter[:-1] + self._scatter).mT)
        matrix = root.mT @ root
        variances = np.diagonal(matrix, axis1=1, axis2=2)
        new = np.column_stack([variances, matrix[:, i, j] / self._units(variances)])
        return new, self._log_prior(state.values[self.members]) - self._log_prior(new)

    def _units(self, variances: Array) -> Array:
        i, j = self._pairs
        return (variances[:, i] * variances[:, j]) ** (0.5 * self._standardized)

    def _log_prior(self, values: Array) -> Array:
        """Of the proposal's own prior, by the parameters as they are sampled."""
        size, (i, j) = self.size, self._pairs
        matrix, units = values[:, :size, None] * np.eye(size), self._units(values[:, :size])
        matrix[:, i, j] = matrix[:, j, i] = values[:, size:] * units
        trace = (np.linalg.inv(matrix) * self._scatter).sum(axis=(1, 2))
        determinant = (self._freedom + size + 1) * np.linalg.slogdet(matrix)[1]
        return np.log(units).sum(axis=1) - (determinant + trace) / 2


def wishart_draws(target: Target) -> list[Update]:
    """For the matrices in which every entry is a parameter of that matrix alone."""
    layout, usable = target.layout, set(target.only_as("spread"))
    uses: dict[tuple[int, ...], set[tuple[int, int]]] = {}
    sizes = {}
    for terms in (terms for terms in target.likelihood if isinstance(terms, EquationTerms)):
        for term, matrix in enumerate(terms.spread):
            member = np.diag(matrix).tolist()
            for a, b in zip(*np.tril_indices(len(matrix), -1)):
                rest = layout.ancestry([matrix[a, b]]) - {matrix[a, b], *matrix[[a, b], [a, b]]}
                role = layout.rows[min(rest)].role if len(rest) == 1 else None
                member.append(min(rest) if role in CORRELATIONS else int(matrix[a, b]))
            uses.setdefault(tuple(member), set()).add((terms.key, term))
            sizes[tuple(member)] = len(matrix)
    members = [
        list(member)
        for member, terms in uses.items()
        if usable.issuperset(member) and len(set(member)) == len(member)
        if all(target.likelihood_of(slot) == terms for slot in member)
    ]
    return [
        WishartDraw(target, batch, sizes[tuple(batch[0].tolist())])
        for batch in target.batches(members)
    ]
