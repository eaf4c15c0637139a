"""Textbook formulas and small models that the tests share. The formulas use no product code."""

import numpy as np
from scipy import special

import psychobayes as pb

QUIET = {"seed": 1, "cores": 1, "progress": False}
MIN_ESS = 400
ITEMS = list("abcde")
FAMILIES = [
    *(
        (name, link)
        for name in ("rasch", "2pl", "3pl", "4pl", "graded")
        for link in ("logit", "probit")
    ),
    *((name, "logit") for name in ("gpcm", "pcm", "rsm", "nominal")),
]


class LogLog(pb.Family):
    priors = {
        "discrimination": pb.Prior("LogNormal", mu=0, sigma=0.3),
        "difficulty": pb.Prior("Normal", mu=0, sigma=1),
    }

    def probabilities(self, xp, theta, discrimination, difficulty):
        wrong = xp.exp(-xp.exp(discrimination * (theta - difficulty)))
        return [wrong, 1 - wrong]


class OwnGraded(pb.Family):
    priors = {
        "discrimination": pb.Prior("LogNormal", mu=0, sigma=0.5),
        "difficulty": pb.Prior("Normal", mu=0, sigma=2),
    }
    per_boundary = increasing = ("difficulty",)

    def probabilities(self, xp, theta, discrimination, difficulty):
        above = [1, *(xp.expit(discrimination * (theta - b)) for b in difficulty), 0]
        return [above[k] - above[k + 1] for k in range(len(above) - 1)]


def probabilities(family, link, item, p, theta, latent="t"):
    """Categories x points, from parameters by name."""

    def own(kind):
        return np.array(
            [v for n, v in p.items() if n.startswith((f"{kind}[{item},", f"{kind}[{item}]"))]
        )[:, None]

    ogive, a = special.expit if link == "logit" else special.ndtr, own("discrimination")
    if family == "nominal":
        return special.softmax(a * theta + own("intercept"), axis=0)
    b = own("difficulty")
    if family == "rsm":
        b = (
            own("location")
            + np.array([v for n, v in p.items() if n.startswith(f"step[{latent}")])[:, None]
        )
    if family in ("gpcm", "pcm", "rsm"):
        return special.softmax(np.vstack([0 * theta, np.cumsum(a * (theta - b), axis=0)]), axis=0)
    low, high = p.get(f"guessing[{item}]", 0), 1 - p.get(f"slip[{item}]", 0)
    above = low + (high - low) * ogive(a * (theta - b))
    return -np.diff(np.vstack([np.ones_like(theta), above, 0 * theta]), axis=0)


def likelihoods(family, link, data, p, theta):
    """Persons x points."""
    total = np.ones((len(data), len(theta)))
    for item in data:
        seen = data[item].notna().to_numpy()
        total[seen] *= probabilities(family, link, item, p, theta)[data[item][seen].astype(int)]
    return total


def simulated(*modules, n=150, holes=0.1, priors=None, seed=0):
    """A model on its own simulated data, with moderate parameters and some cells missing."""
    rng, model = np.random.default_rng(seed), pb.Model(None, *modules, priors=priors)
    data = model.simulate(n, moderate(model, rng), seed=rng).data
    data = data.mask(rng.random(data.shape) < holes)
    return model.with_data(data), data


def moderate(model, rng):
    """Values by name, at a random point near the middle of the parameter space."""
    from psychobayes.inference.density import Chart
    from psychobayes.inference.initial_values import starting_values

    layout = model._variant(restate=False)._layout
    chart, start = Chart(layout), starting_values(layout, model._families, None)
    slopes = [n for n, row in enumerate(layout.free) if row.kind == "discrimination"]
    start[slopes] += 0.8
    x = chart.inverse(chart.repaired(start)) + rng.normal(0, 0.2, len(start))
    return dict(zip((row.name for row in layout.free), chart.forward(x)[0]))


def irt(family, link="logit", items=ITEMS, latent="t"):
    binary = family in ("rasch", "2pl", "3pl", "4pl", LogLog)
    return pb.IRT(latent, items, family, link, categories=None if binary else 4)


def named(model, values):
    return {name: values[slot] for name, slot in model._layout.slots.items()}


def somewhere(model, seed=0):
    """The posterior, and a point near its start."""
    posterior, start = model._posterior()
    noise = np.random.default_rng(seed).normal(0, 0.15, len(start))
    return posterior, posterior.chart.inverse(start) + noise


def differences(function, x, step=1e-5):
    return np.array([function(x + step * e) - function(x - step * e) for e in np.eye(len(x))]) / (
        2 * step
    )


def assert_same_posterior(one, other):
    """Two summaries agree in mean and SD, within 4.5 Monte Carlo errors.

    The tolerance grows as the ESS falls. `MIN_ESS` limits it to 0.32 SDs for a mean.
    """
    assert len(one) > 0 and set(one.index) == set(other.index), "The parameters differ."
    ess = [np.minimum(s.ess_bulk, s.ess_tail) for s in (one, other)]
    for sizes in ess:
        assert (sizes >= MIN_ESS).all(), f"ESS is below {MIN_ESS}:\n{sizes[~(sizes >= MIN_ESS)]}"
    error = np.sqrt(1 / ess[0] + 1 / ess[1])
    assert ((one["mean"] - other["mean"]).abs() / one.sd < 4.5 * error).all()
    # The relative error of an SD is sqrt((kurtosis - 1) / 4n); allow a kurtosis of 7.
    assert (np.log(one.sd / other.sd).abs() < 4.5 * 1.23 * error).all()


P = pb.Prior
POOLED = P("Normal", mu=P("Normal", mu=0, sigma=1), sigma=P("HalfNormal", sigma=1))
# Models that between them use every layer of the chart and every kind of row.
VARIED = {
    "mixed": (
        [
            irt("3pl", items=["a", "b"]),
            irt("gpcm", items=["c", "d"]),
            irt("graded", "probit", ["e"]),
        ],
        {},
    ),
    "own": ([irt(LogLog, items=["a", "b", "c"]), irt(OwnGraded, items=["d", "e"])], {}),
    "pooled": (
        [irt("2pl")],
        {
            "difficulty": POOLED,
            "discrimination": P("LogNormal", mu=0, sigma=P("Exponential", lam=3)),
        },
    ),
    "other priors": (
        [irt("3pl")],
        {
            "intercept[a]": P("StudentT", nu=4, mu=0, sigma=2),
            "guessing[b]": P("Normal", mu=0.2, sigma=0.1),
            "guessing": P("Beta", alpha=P("Gamma", alpha=20, beta=4), beta=17),
        },
    ),
    "constrained": (
        [
            irt("graded"),
            pb.Equal("discrimination[a]", "discrimination[b]"),
            pb.Equal("intercept[a, 0/1]", "intercept[b, 0/1]"),
            pb.Equal("intercept[a, 2/3]", "intercept[b, 2/3]"),
            pb.Fix({"difficulty[c, 1/2]": 0.2, "discrimination[d]": 1.2}),
            pb.Order("discrimination[e]", "discrimination[a]", "discrimination[d]"),
        ],
        {"discrimination[e]": P("Gamma", alpha=3, beta=3)},
    ),
    "three traits": (
        [
            irt("2pl", items=["a", "b", "c"]),
            irt("pcm", items=["d", "e"], latent="u"),
            irt("rasch", items=["f", "g"], latent="v"),
        ],
        {},
    ),
}


def varied(case, **options):
    modules, priors = VARIED[case]
    return simulated(*modules, priors=priors, **options)[0]


def interrupt_in_numba():
    """What Python raises if an interrupt comes while a compiled loop returns its arrays."""
    inner = SystemError("_numba_unpickle returned a result with an exception set")
    inner.__cause__ = KeyboardInterrupt()
    raise SystemError("CPUDispatcher returned a result with an exception set") from inner
