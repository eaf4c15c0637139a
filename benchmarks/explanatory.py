"""Reference fits of item features, raters and ordinal factors, and our names for them."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

import psychobayes as pb

type Paired = dict[str, tuple[pd.Series, float, float]]  # our draws, the estimate and its SE

LEVELS = {"btype": ["curse", "scold", "shout"], "situ": ["other", "self"], "mode": ["want", "do"]}


@dataclass(frozen=True)
class ItemCase:
    model: Callable[[pd.DataFrame, dict], pb.Model]
    pair: Callable[[pb.Fit, dict], Paired]
    has_likelihood: bool = True

    def paired(self, fit: pb.Fit, reference: dict) -> tuple[pd.DataFrame, pd.DataFrame]:
        pairs = self.pair(fit, reference)
        expected = pd.DataFrame(
            [own[1:] for own in pairs.values()], list(pairs), ["estimate", "se"]
        )
        return pd.DataFrame({name: own[0] for name, own in pairs.items()}), expected


def lltm(more: str = "", *modules: pb.Regression) -> Callable[[pd.DataFrame, dict], pb.Model]:
    def model(frame: pd.DataFrame, reference: dict) -> pb.Model:
        frame = frame.astype({name: pd.CategoricalDtype(own) for name, own in LEVELS.items()})
        data = pb.Responses.from_long(
            frame.assign(male=1 * (frame.Gender == "M")), "id", "item", "r2"
        )
        regression = pb.Regression(f"difficulty ~ btype + situ + mode {more}")
        return pb.Model(data, pb.IRT("t", data.items, "rasch"), regression, *modules)

    return model


def lltm_pairs(fit: pb.Fit, reference: dict) -> Paired:
    """The reference's coefficients are of easiness."""
    draws = fit.draws()
    ours = {level: f"{name}={level}" for name, own in LEVELS.items() for level in own[1:]}
    ours = {key: -draws[f"coefficient[difficulty, {name}]"] for key, name in ours.items()}
    ours |= {"(Intercept)": -draws["coefficient[difficulty, Intercept]"]}
    ours |= {name: draws.get(f"coefficient[t, {name}]") for name in ("Anger", "male")}
    ours |= {"id": draws["variance[t]"] ** 0.5, "item": draws.get("sd[difficulty, item]")}
    return {p["item"]: (ours[p["item"]], p["estimate"], p["se"]) for p in reference["parameters"]}


def facets(frame: pd.DataFrame, reference: dict) -> pb.Model:
    data = pb.Responses.from_ratings(frame, "idstud", "rater", reference["items"])
    return pb.Model(data, pb.Raters("t", reference["items"]))


def facet_pairs(fit: pb.Fit, reference: dict) -> Paired:
    draws, found = fit.draws(), {}
    for p in (
        p for p in reference["parameters"] if p["name"] in ("location", "step", "severity", "sd")
    ):
        own = draws.loc[:, draws.columns.str.startswith(f"difficulty[{p['item']},")]
        if p["name"] == "step":
            ours = own.iloc[:, p["index"] - 1] - own.mean(axis=1)
        elif p["name"] == "severity":
            ours = draws[f"severity[{p['item']}, t]"]
        else:
            ours = own.mean(axis=1) if p["item"] else draws["variance[t]"] ** 0.5
        labels = ", ".join(str(p[key]) for key in ("item", "index") if p[key])
        found[f"{p['name']}[{labels}]"] = ours, p["estimate"], p["se"]
    return found


def testlets(frame: pd.DataFrame, reference: dict) -> pb.Model:
    items = reference["items"]
    sets = {letter: [name for name in items if name[0] == letter] for letter in "ABC"}
    return pb.Model(frame, pb.IRT("t", items, "rasch"), pb.Testlets(sets))


def testlet_pairs(fit: pb.Fit, reference: dict) -> Paired:
    """Testlet B has no SE, as its SD is 0."""
    draws, found = fit.draws(), {}
    for p in (p for p in reference["parameters"] if p["se"]):
        if p["name"] == "difficulty":
            found[f"difficulty[{p['item']}]"] = (
                draws[f"difficulty[{p['item']}]"],
                p["estimate"],
                p["se"],
            )
        elif p["name"] in ("sd", "testlet_sd"):
            name = p["item"] or "t"
            found[f"sd[{name}]"] = draws[f"variance[{name}]"] ** 0.5, p["estimate"], p["se"]
    return found


def ordinal_pairs(fit: pb.Fit, reference: dict) -> Paired:
    """The standardized solutions."""
    draws, found = fit.draws(standardized=True), {}
    for p in (p for p in reference["parameters"] if p["free"]):
        name = {
            "loading": f"loading[{p['rhs']}, {p['lhs']}]",
            "covariance": f"covariance[{p['lhs']}, {p['rhs']}]",
        }.get(p["name"]) or f"threshold[{p['lhs']}, {p['index']}/{p['index'] + 1}]"
        found[name] = draws[name], p["std"], p["std_se"]
    return found


ITEM_CASES = {
    "verbagg_lltm": ItemCase(lltm(), lltm_pairs),
    "verbagg_lltm_error": ItemCase(lltm("+ (1 | item)"), lltm_pairs, has_likelihood=False),
    "verbagg_lltm_regression": ItemCase(lltm("", pb.Regression("t ~ Anger + male")), lltm_pairs),
    "ratings_facets": ItemCase(facets, facet_pairs),
    "reading_rasch_testlet": ItemCase(testlets, testlet_pairs),
    "bfi_ordinal_wlsmv": ItemCase(
        lambda frame, r: pb.Model(frame, pb.Syntax("\n".join(r["syntax"]), ordered=True)),
        ordinal_pairs,
        has_likelihood=False,
    ),
}
