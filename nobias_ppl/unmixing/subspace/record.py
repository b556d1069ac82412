"""A matrix reduced to a few axes. R counts factors, and K = R - 1 axes."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from nobias_ppl.errors import InputError
from nobias_ppl.unmixing.expression import Expression
from nobias_ppl.unmixing.kernels.vertices import VertexPrior
from nobias_ppl.unmixing.subspace.axes import Axes

NO_STRUCTURE = "The samples differ by no more than noise, so the factors mean nothing."


@dataclass(frozen=True)
class Candidate:
    """What is fixed in the model of R factors.

    Attributes:
        prior: of the vertices.
        start: (R, K) vertices of positive prior density.
        inflation: for ``LinearMixture``, how many times the noise variance is along the axes.

    Only ``IntegratedMixture`` reads the rest:
        misfit: (K,) the variance that misfit is expected to add to each whitened coordinate.
        yield_sd: of the log of the signal that a unit of each factor gives.
    """

    prior: VertexPrior
    start: np.ndarray
    inflation: float = 1.0
    misfit: np.ndarray | float = 0.0
    yield_sd: float = 0.0


@dataclass(frozen=True)
class Reduction:
    """What one kind of model makes of a matrix.

    Attributes:
        evidence: the spectrum's, in logs and by R.
        strengths, replicates: as in ``Subspace``.
    """

    axes: Axes
    candidates: dict[int, Candidate]
    evidence: dict[int, float]
    strengths: np.ndarray = field(default_factory=lambda: np.ones(0))
    replicates: float = 1.0
    warnings: tuple[str, ...] = ()

    @property
    def likely_axes(self) -> int:
        return max(self.evidence, key=self.evidence.__getitem__) - 1


@dataclass(frozen=True)
class GeneMap:
    """The way back from whitened coordinates t to the matrix: mean + loadings @ t.

    Attributes:
        genes: their names.
        mean: (genes,), in the input's linear units.
        loadings: (genes, axes), in the same units.
        errors: (genes,) each gene's residual standard deviation.
        sample_scale: (samples,) what each sample was divided by.
        squares, products: |y - mean|² (samples,) and (y - mean) @ loadings (samples, axes) of the
            divided samples y, which give the reconstruction error without the matrix.
        unit: the input's units in one unit of noise, for a typical gene.
    """

    genes: list[str]
    mean: np.ndarray
    loadings: np.ndarray
    errors: np.ndarray
    sample_scale: np.ndarray
    squares: np.ndarray
    products: np.ndarray
    unit: float

    @classmethod
    def of(cls, expression: Expression, used: np.ndarray, axes: Axes, n_axes: int) -> Self:
        """`axes` are of the `used` genes, and the errors are about the first `n_axes`."""
        values, (gene_scale, sample_scale, _) = expression.values, axes.scaling
        mean, errors = values[:, 0].copy(), np.zeros(len(values))
        loadings = np.zeros((len(values), axes.loadings.shape[1]))
        mean[used] = axes.mean * gene_scale
        errors[used] = axes.gene_errors(n_axes) * gene_scale
        loadings[used] = axes.loadings * gene_scale[:, None]
        squares = np.einsum("gi,gi->i", values, values) / sample_scale**2
        return cls(
            genes=expression.genes,
            mean=mean,
            loadings=loadings,
            errors=errors,
            sample_scale=sample_scale,
            squares=squares - 2 * (mean @ values) / sample_scale + mean @ mean,
            products=values.T @ loadings / sample_scale[:, None] - mean @ loadings,
            unit=float(np.sqrt((gene_scale**2).mean())),
        )


@dataclass(frozen=True, eq=False)
class Subspace:
    """The data and the fixed settings of an unmixing model.

    The matrix is scaled to a mean square of 1, so noise of 0.1 is a signal-to-noise ratio of 20 dB.

    Attributes:
        observed: (samples, axes + 1): coordinates, then the squared distance from all the axes.
        spread: (axes,) the coordinates' standard deviations, which whiten them.
        n_genes: the genes that were used.
        candidates: by R.
        occam: for ``LinearMixture``, the log factor that charges for the axes, indexed by R.
        evidence: for ``IntegratedMixture``, the spectrum's log evidence, indexed by R.
        samples: their names.
        sample_noise: (samples,) each one's noise variance, relative to the others'.
        noise_variance: of a gene in a sample whose noise is 1, as the residuals give it.
        axis_noise: (axes,) the variance that such noise gives each whitened coordinate.
        strengths: of the pattern that R factors leave over, at R - 1, as a multiple of the noise.
        replicates: for ``IntegratedMixture``, how many samples count as one in placing vertices.
        chosen: whether R was fixed because the patterns show no clear gap.
        types: the names of the first factors, from markers.
        log_offset: (samples,) added to log-likelihoods, to bring them near zero for ArviZ.
        gene_map: None where no matrix lies behind the subspace.
        notes, warnings: sentences for the summary.
    """

    observed: np.ndarray = field(repr=False)
    spread: np.ndarray
    n_genes: int
    candidates: dict[int, Candidate] = field(repr=False)
    occam: np.ndarray
    evidence: np.ndarray
    samples: list[str] = field(repr=False)
    sample_noise: np.ndarray = field(repr=False)
    noise_variance: float
    axis_noise: np.ndarray = field(repr=False)
    strengths: tuple[float, ...] = field(default=(), repr=False)
    replicates: float = 1.0
    chosen: bool = False
    types: tuple[str, ...] = ()
    log_offset: np.ndarray | float = field(default=0.0, repr=False)
    gene_map: GeneMap | None = field(default=None, repr=False)
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def max_factors(self) -> int:
        return max(self.candidates)

    @property
    def min_factors(self) -> int:
        return min(self.candidates)

    @property
    def coordinates(self) -> np.ndarray:
        """(samples, axes) whitened."""
        return self.observed[:, :-1] / self.spread

    @property
    def anchored(self) -> bool:
        """Whether markers place the vertices, as they do in the robust model."""
        return bool(self.candidates[self.max_factors].prior.to_shares.size)

    def signature(self, gene: str, vertices: Any) -> Any:
        """(factors,) one gene's level in each factor, in the matrix's linear units.

        `vertices` is the model's variable, or an array of its draws.
        """
        genes = self.gene_map
        if genes is None or genes.genes.count(gene) != 1:
            raise InputError(f"The matrix must have one gene named {gene!r}. Check the name.")
        row = genes.genes.index(gene)
        return genes.mean[row] + vertices @ genes.loadings[row]

    @classmethod
    def fixed(
        cls, n_samples: int, n_genes: int, priors: list[VertexPrior], spread: float = 1.0
    ) -> Self:
        """A subspace that owes nothing to data, as prior prediction and calibration need.

        `priors` holds one for each R of a range. Pass the data to the likelihood as `observed`.
        """
        candidates = {len(prior.mean): Candidate(prior, prior.mean) for prior in priors}
        most = max(candidates)
        return cls(
            observed=np.ones((n_samples, most)),
            spread=np.full(most - 1, spread),
            n_genes=n_genes,
            candidates=candidates,
            occam=np.zeros(most + 1),
            evidence=np.zeros(most + 1),
            samples=[str(i) for i in range(n_samples)],
            sample_noise=np.ones(n_samples),
            noise_variance=1.0,
            axis_noise=np.full(most - 1, spread**-2),
        )


def normal_prior(mean: np.ndarray, variance: float = 100.0) -> VertexPrior:
    """Equation 6 of the supplement, with no limits. `mean` is (R, K)."""
    nothing = np.zeros((0, 0))
    return VertexPrior(
        mean=np.ascontiguousarray(mean, dtype=float),
        variance=float(variance),
        limits=np.zeros((mean.shape[1], 0)),
        limit_norms=np.zeros(0),
        to_shares=nothing,
        leak=nothing,
        shared_error=nothing,
        own_error=nothing,
        degrees=0.0,
        n_named=0,
        log_constant=0.0,
    )
