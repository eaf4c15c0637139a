"""Which form of a model's posterior a sampler gets."""

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.errors import ModelError
from psychobayes.inference.density import Posterior, Transported
from psychobayes.inference.initial_values import starting_values
from psychobayes.inference.settings import HAMILTONIAN
from psychobayes.inference.weighting.domains import stabilize_weights
from psychobayes.likelihood import Joint, grid_cost, integrator_for, is_simple, obstacle
from psychobayes.likelihood.singularity import require_full_rank
from psychobayes.spec import Layout
from psychobayes.spec.families import Families


def need_marginal(layout: Layout, what: str) -> None:
    if reason := obstacle(layout.description):
        raise ModelError(
            f"{what} needs the persons summed out, which rules out {reason}. Use fit() with its "
            "default sampler, or to_pymc('sampled')."
        )


def chosen_sampler(layout: Layout, families: Families, sample: Sample, name: str) -> str:
    """Refuses one that does not apply, and turns ``"auto"`` into ``"joint"`` if that is faster."""
    description = layout.description
    if name == "metropolis":
        need_marginal(layout, f"The sampler {name!r}")
    if name in ("gibbs", "metropolis-within-gibbs"):
        require_full_rank(layout, f"The sampler {name!r}", "Use the sampler 'auto'.")
    if name == "blocked" and not (is_simple(description) and description.traits[1:]):
        raise ModelError(
            "The sampler 'blocked' is for two or more traits, with one for each item, and without "
            "classes or equations."
        )
    if name == "joint" and (description.classes or not description.latents):
        raise ModelError("The sampler 'joint' is for continuous latent variables, without classes.")
    if name == "auto" and description.traits[1:] and not obstacle(description):
        values = layout.complete(starting_values(layout, families, sample))
        return "joint" if grid_cost(layout, families, sample, values) > 1 else name
    return name


def posterior_for(
    layout: Layout,
    families: Families,
    sample: Sample,
    sampler: str = "",
    prior: bool = True,
    jacobian: bool = True,
) -> tuple[Posterior, Array]:
    """The density, and the starting values."""
    stabilized = stabilize_weights(layout.description, sample)
    start = starting_values(layout, families, stabilized)
    sampler = "joint" if sampler in HAMILTONIAN and obstacle(layout.description) else sampler
    integrator = integrator_for(layout, families, stabilized, layout.complete(start), sampler)
    if isinstance(integrator, Joint):
        return Transported(layout, integrator, sample), start
    return Posterior(layout, integrator, prior, jacobian, sample), start


def hamiltonian_scheme(posterior: Posterior, sampler: str) -> list[dict[str, str]]:
    """The blocks that such a sampler updates in turn: how, and why."""
    update = "NUTS" if sampler == "nuts" else "split HMC or NUTS"
    rows = [
        ("parameters", update, "with the persons summed out, gradients can move them all at once")
    ]
    if posterior.takes_turns:
        rows = [
            ("persons", "split HMC", "weights have no part in a person's own posterior"),
            ("parameters", update, "each person or cluster counts by its weight"),
        ]
    elif posterior.extra:
        rows = [
            (
                "parameters and persons",
                update,
                "standardized, the persons leave the parameters free",
            )
        ]
    return [dict(zip(("block", "update", "why"), row)) for row in rows]
