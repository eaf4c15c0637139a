"""Which observed variables measure a latent variable."""

from psychobayes.spec.model_spec import Description


def find_indicators(description: Description, latent: str) -> set[str]:
    """The items that depend on ``latent``, and the continuous variables that load on it."""
    items = {name for name, item in description.items.items() if latent in item.nodes}
    loadings = (row for row in description if row.kind == "loading" and row.labels[-1] == latent)
    return items | {row.labels[0] for row in loadings if row.labels[0] in description.measures}
