"""The result of an unmixing in a sentence and a table or two, for the terminal and the report."""

from typing import Any

from nobias_ppl.page.content import Table

_MENTIONED_PROBABILITY = 0.05
SPECTRAL_PRIOR = "The probability rests on a hand-set prior of how factors differ from misfit."


def unmixing_answer(summary: dict[str, Any]) -> str:
    count, posterior = summary["n_factors"], summary["n_factors_posterior"]
    size = f"{summary['n_samples']:,} samples of {summary['n_genes']:,} genes"
    if "poor_fit" in summary:
        unit, poor = ", as fractions of cells," * summary["of_cells"], len(summary["poor_fit"])
        return f"{count} type{'s' * (count > 1)} and other{unit} in {size}. " + (
            f"The reference explains {poor} of the samples poorly."
            if poor
            else "No sample fits the reference poorly."
        )
    if summary.get("n_factors_is_a_choice"):
        return (
            f"{count} factors in {size}. That number is a choice: the samples' patterns fade with "
            "no clear gap, so no probability is given."
        )
    fixed = summary["settings"].get("factors")
    certainty = "as you set" if fixed else f"with probability {posterior[str(count)]:.2f}"
    rivals = [
        f"{other} ({chance:.2f})"
        for other, chance in posterior.items()
        if other != str(count) and chance >= _MENTIONED_PROBABILITY
    ]
    sentences = [f"{count} factor{'s' * (count > 1)}, {certainty}, in {size}."]
    sentences += [f"Also possible: {', '.join(rivals)}."] * bool(rivals)
    if not fixed and summary["settings"].get("model") != "paper":
        sentences.append(SPECTRAL_PRIOR)
    return " ".join(sentences)


def answer_tables(summary: dict[str, Any]) -> list[Table]:
    """One row a factor and, if a covariate was compared, one row an effect."""
    rows = [
        [
            factor["name"],
            f"{factor['mean_score']:.2f}",
            f"{factor['least_score']:.2f} to {factor['largest_score']:.2f}",
            factor["highest_in"],
            ", ".join(factor["markers"]),
        ]
        for factor in summary["factors"]
    ]
    caption = "A score is a factor's share of a sample. The CSV files hold every sample and gene."
    tables = [
        Table(["Factor", "Mean score", "Range", "Highest in", "Markers"], rows, caption, True)
    ]
    if effects := summary.get("effects"):
        rows = [
            [
                e["factor"],
                e["level"],
                e["reference"],
                "{mean:+.3g} ({lower:+.3g} to {upper:+.3g})".format(**e),
            ]
            for e in effects
        ]
        caption = f"How each mean share changes with {summary['settings']['compare']}."
        tables.append(Table(["Factor", "Level", "Against", "Change (95% interval)"], rows, caption))
    return tables
