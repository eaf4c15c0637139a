"""Makes PyMC record a user's added terms in every trace of an exported model.

A potential leaves nothing in a trace, and a hard constraint does not even change ``lp``. But each
sampler copies the model's data variables to ``constant_data`` when it builds the trace. So the
exported model has a data variable whose value lists the added terms at the time it is read.
"""

from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorType
from pytensor.tensor.sharedvar import TensorSharedVariable

from psychobayes._util.arrays import Array
from psychobayes.spec.added_terms import RECORD_VARIABLE, AddedTerms


class TermRecord(TensorSharedVariable):
    """`AddedTerms` as UTF-8 JSON.

    A clone, as from ``pm.do`` or ``pm.observe``, has no `model`. It keeps the stored value, which
    says that the terms are unknown.
    """

    model: pm.Model | None = None

    def get_value(self, *args: Any, **kwargs: Any) -> Array:
        if self.model is None:
            return super().get_value(*args, **kwargs)
        return _encode_terms(find_added_terms(self.model))


def register_term_record(model: pm.Model) -> pm.Model:
    """Add the record to a model from `marginal_model` or `sampled_model`, and return the model."""
    record = TermRecord(
        type=TensorType("uint8", shape=(None,)),
        value=_encode_terms(AddedTerms(depend_on_latents=True, unknown=True)),
        strict=False,
        name=RECORD_VARIABLE,
    )
    record.model = model
    model.register_data_var(record)
    model.psychobayes.names.add(RECORD_VARIABLE)
    return model


def find_added_terms(model: pm.Model) -> AddedTerms:
    origin = model.psychobayes
    terms = [
        term for term in (*model.observed_RVs, *model.potentials) if term.name not in origin.names
    ]
    person_names = origin.names - origin.pieces.keys()
    person_variables = {variable for variable in model.free_RVs if variable.name in person_names}
    return AddedTerms(
        names=[term.name for term in terms],
        depend_on_latents=not person_variables.isdisjoint(ancestors(terms)),
        free_variables=[rv.name for rv in model.free_RVs if rv.name not in origin.names],
    )


def _encode_terms(terms: AddedTerms) -> Array:
    return np.frombuffer(terms.to_json().encode(), np.uint8).copy()
