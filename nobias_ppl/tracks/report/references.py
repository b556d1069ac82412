"""The papers that a methods paragraph may cite."""

_PAPERS = {
    "Abril-Pla et al. 2023": "PyMC: a modern, and comprehensive probabilistic programming "
    "framework in Python. PeerJ Computer Science 9:e1516. doi:10.7717/peerj-cs.1516",
    "Berglund 2010": "Statistics of camera-based single-particle tracking. Physical Review E "
    "82:011917. doi:10.1103/PhysRevE.82.011917",
    "Chen et al. 2021": "NOBIAS: Analyzing anomalous diffusion in single-molecule tracks with "
    "nonparametric Bayesian inference. Frontiers in Bioinformatics 1:742073. "
    "doi:10.3389/fbinf.2021.742073",
    "Fox et al. 2011": "A sticky HDP-HMM with application to speaker diarization. Annals of "
    "Applied Statistics 5:1020-1056. doi:10.1214/10-AOAS395",
    "Hansen et al. 2018": "Robust model-based analysis of single-particle tracking experiments "
    "with Spot-On. eLife 7:e33125. doi:10.7554/eLife.33125",
    "Vehtari et al. 2021": "Rank-normalization, folding, and localization: an improved R-hat for "
    "assessing convergence of MCMC. Bayesian Analysis 16:667-718. doi:10.1214/20-BA1221",
    "Westfall and Young 1993": "Resampling-Based Multiple Testing. Wiley, New York.",
}


def cited_in(text: str) -> list[str]:
    return [f"{key}. {paper}" for key, paper in _PAPERS.items() if key in text]
