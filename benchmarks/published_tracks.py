"""Figures from the supplement of Chen, Geffroy and Biteen, "NOBIAS: Analyzing anomalous diffusion
in single-molecule tracks with nonparametric Bayesian inference". They are from the authors' own
tracks and machine. D is in µm²/s, and occupancies are in percent.
"""

# Row → (true D, NOBIAS's D, true occupancy, NOBIAS's occupancy).
TABLE_S1 = {
    "standard abundant": ([0.135, 1.8], [0.136, 1.824], [74.75, 25.25], [74.82, 25.18]),
    "standard sparse": ([0.135, 1.8], [0.132, 1.754], [70.23, 29.78], [69.12, 30.88]),
    "blur abundant": ([0.135, 1.8], [0.143, 1.579], [74.32, 25.68], [71.35, 28.65]),
    "blur sparse": ([0.135, 1.8], [0.142, 1.580], [70.24, 29.76], [67.20, 32.80]),
}
_FOUR = [0.009, 0.09, 0.54, 2.25]
TABLE_S2 = {
    "standard abundant": (
        *(_FOUR, [0.009, 0.089, 0.561, 2.275]),
        *([33.70, 16.32, 16.01, 33.97], [33.68, 16.37, 16.44, 33.51]),
    ),
    "standard sparse": (
        *(_FOUR, [0.009, 0.092, 0.610, 2.371]),
        *([29.74, 19.61, 19.51, 31.14], [29.18, 20.79, 21.92, 28.11]),
    ),
    "blur abundant": (
        *(_FOUR, [0.012, 0.084, 0.518, 2.263]),
        *([34.74, 16.64, 16.16, 32.46], [31.74, 18.04, 18.32, 31.89]),
    ),
    "blur sparse": (
        *(_FOUR, [0.011, 0.073, 0.578, 2.441]),
        *([31.32, 19.44, 20.15, 29.10], [24.32, 23.72, 26.7, 25.25]),
    ),
}

# Tool → (D, occupancy, seconds). Spot-On was told the number of states.
TABLE_S6 = {
    "truth": ([0.015, 0.15, 1.5], [37.36, 23.94, 38.70], None),
    "NOBIAS": ([0.0154, 0.1500, 1.4878], [33.53, 27.90, 38.56], 925.0),
    "vbSPT": ([0.0119, 0.1076, 0.9891], [35.18, 25.90, 38.92], 364.0),
    "SMAUG": ([0.0161, 0.1519, 1.4776], [36.50, 26.53, 38.91], 11138.0),
    "Spot-On": ([0.011, 0.076, 0.883], [27.1, 33.7, 39.2], 33.8),
}
S7_NOBIAS_AXES = {"D_x": [0.0216, 0.2025, 2.0657], "D_y": [0.0094, 0.0918, 0.8868]}
TABLE_S7 = {
    "truth": ([0.015, 0.15, 1.5], [36.65, 24.49, 38.86], None),
    "NOBIAS": (
        [(x + y) / 2 for x, y in zip(*S7_NOBIAS_AXES.values(), strict=True)],
        [32.82, 28.11, 39.06],
        None,
    ),
    "vbSPT": ([0.0115, 0.1010, 0.5191, 1.2249], [34.64, 24.31, 9.27, 25.38], None),
    "SMAUG": ([0.0153, 0.1493, 1.4996], [34.04, 27.32, 38.64], None),
    "Spot-On": ([0.011, 0.073, 0.83], [27.4, 33.2, 39.5], None),
}
