"""A matrix reduced to its principal axes. R counts factors, and K = R - 1 axes."""

from dataclasses import dataclass, field

import numpy as np

from nobias_ppl.unmixing.kernels.vertices import UNEVENNESS_KNOTS, VertexPrior


@dataclass(frozen=True)
class Candidate:
    """What is fixed in the model of R factors.

    Attributes:
        prior: of the vertices.
        start: (R, K) vertices of positive prior density.
        pure: (samples,) whether each sample is taken for nearly pure.
        inflation: how many times the noise variance is along the axes.
    """

    prior: VertexPrior
    start: np.ndarray
    pure: np.ndarray
    inflation: float = 1.0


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
        log_jacobian: (samples,) of the map from the input to what is modelled.
        unit: the input's units in one unit of noise, for a typical gene.
    """

    genes: list[str]
    mean: np.ndarray
    loadings: np.ndarray
    errors: np.ndarray
    sample_scale: np.ndarray
    squares: np.ndarray
    products: np.ndarray
    log_jacobian: np.ndarray
    unit: float


@dataclass(frozen=True, eq=False)
class Subspace:
    """The data and the fixed settings of an unmixing model.

    The matrix is scaled to a mean square of 1, so noise of 0.1 is a signal-to-noise ratio of 20 dB.

    Attributes:
        observed: (samples, axes + 1): coordinates, then the squared distance from all the axes.
        spread: (axes,) the coordinates' standard deviations, which whiten them.
        n_genes: the genes that vary.
        candidates: by R.
        occam: log factor that charges for the axes, indexed by R.
        samples: their names.
        gene_map: None where no matrix lies behind the subspace.
        notes, warnings: sentences for the summary.
    """

    observed: np.ndarray = field(repr=False)
    spread: np.ndarray
    n_genes: int
    candidates: dict[int, Candidate] = field(repr=False)
    occam: np.ndarray
    samples: list[str] = field(repr=False)
    gene_map: GeneMap | None = field(default=None, repr=False)
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def max_factors(self) -> int:
        return max(self.candidates)

    @property
    def min_factors(self) -> int:
        return min(self.candidates)

    @classmethod
    def fixed(
        cls, n_samples: int, n_genes: int, priors: list[VertexPrior], spread: float = 1.0
    ) -> "Subspace":
        """A subspace that owes nothing to data, as prior prediction and calibration need.

        `priors` holds one for each R of a range. Pass the data to the likelihood as `observed`.
        """
        impure = np.zeros(n_samples, bool)
        candidates = {len(p.mean): Candidate(p, p.mean, impure) for p in priors}
        most = max(candidates)
        return cls(
            observed=np.ones((n_samples, most)),
            spread=np.full(most - 1, spread),
            n_genes=n_genes,
            candidates=candidates,
            occam=np.zeros(most + 1),
            samples=[str(i) for i in range(n_samples)],
        )


def normal_prior(mean: np.ndarray, variance: float = 100.0) -> VertexPrior:
    """Equation 6 of the supplement, with no limits and no vote. `mean` is (R, K)."""
    n_axes = mean.shape[1]
    return VertexPrior(
        mean=np.ascontiguousarray(mean, dtype=float),
        variance=float(variance),
        limits=np.zeros((n_axes, 0)),
        limit_norms=np.zeros(0),
        slopes=np.zeros((n_axes, 0)),
        slope_errors=np.zeros(0),
        share_laws=np.zeros((0, UNEVENNESS_KNOTS)),
        gene_weight=0.0,
        log_constant=0.0,
    )
