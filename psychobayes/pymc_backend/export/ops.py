"""The bridges from NumPy code to PyTensor: a namespace, a fused Op and a transform."""

import warnings
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify

from psychobayes._util.arrays import Array, Tensor
from psychobayes.inference.density import Chart
from psychobayes.likelihood import Integrator


class TensorNamespace:
    """The twin of `psychobayes._util.arrays.NumPyNamespace`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(pt, name)

    def ndtr(self, x: Tensor) -> Tensor:
        return 0.5 * pt.erfc(-x / np.sqrt(2))

    def log_ndtr(self, x: Tensor) -> Tensor:
        # Each branch sees only its own side, so that the other cannot put NaN in the gradient.
        low, high = pt.switch(x < 0, x, 0), pt.switch(x < 0, 0, x)
        tail = pt.log(0.5 * pt.erfcx(-low / np.sqrt(2))) - low**2 / 2
        return pt.switch(x < 0, tail, pt.log1p(-self.ndtr(-high)))

    def log_expit(self, x: Tensor) -> Tensor:
        return -pt.softplus(-x)

    def log_softmax(self, x: Tensor) -> Tensor:
        return pt.special.log_softmax(x, axis=0)

    def unstack(self, x: Tensor) -> list[Tensor]:
        return [x[n] for n in range(x.type.shape[0])]

    def put(self, x: Tensor, index: Array, new: Tensor) -> Tensor:
        return pt.set_subtensor(x[..., index], new)


TENSOR = TensorNamespace()


class MarginalLikelihood(Op):
    """The log-likelihood of a vector of values, and its gradient, from one pass over the data."""

    def __init__(self, integrator: Integrator) -> None:
        self.integrator = integrator

    def make_node(self, values: Tensor) -> Apply:
        return Apply(self, [pt.as_tensor(values)], [pt.dscalar(), pt.dvector()])

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Any]]) -> None:
        with np.errstate(all="ignore"):
            logp, outputs[1][0] = self.integrator(inputs[0])
        outputs[0][0] = np.asarray(-np.inf if np.isnan(logp) else logp, float)

    def pullback(
        self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]
    ) -> list[Tensor]:
        if cotangents[1].type != disconnected_type:
            raise NotImplementedError("The marginal form has no second derivatives.")
        return [cotangents[0] * outputs[1]]


@numba_funcify.register(MarginalLikelihood)
def _in_object_mode(op: Op, node: Apply, **kwargs: Any) -> Any:
    # The inner loops are compiled, so object mode costs little. It is never cached.
    with warnings.catch_warnings(action="ignore"):
        return generate_fallback_impl(op, node, **kwargs)


class ChartTransform(Transform):
    """Keeps a vector variable within its limits and order."""

    name = "region"
    ndim_supp = 1

    def __init__(self, chart: Chart) -> None:
        self.chart = chart

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.chart.inverse(pt.as_tensor(value), TENSOR)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.chart.forward(pt.as_tensor(value), TENSOR)[0]

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.as_tensor(self.chart.forward(pt.as_tensor(value), TENSOR)[1])
