"""From a description to a `pm.Model`. Only this package and `steps` need PyMC at import."""

from psychobayes.pymc_backend.export.models import marginal_model, sampled_model
from psychobayes.pymc_backend.export.term_record import register_term_record

__all__ = ["marginal_model", "register_term_record", "sampled_model"]
