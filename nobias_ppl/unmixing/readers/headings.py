"""What a column's heading suggests that it holds. Its values have the other half of the say."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

# Words for a property of a gene, or for a test's result. The second kind also names samples.
_DESCRIBES = (
    r"chrom(osome)?|seqnames?|strand|length|biotype|description|symbol|entrez|ncbi|ensembl|hgnc"
    r"|refseq|taxid|coord(inate)?s?|p?pval(ue)?s?|padj|qval(ue)?s?|fdr|fold|lfc|lfcse|logfc"
    r"|detection|nbeads|stderr|dispersion|disp(gene|fit|map)\w*|maxcooks|betaconv|tstat"
)
_MAY_DESCRIBE = (
    r"chr|start|end|stop|begin|pos|position|len|width|size|bp|kb|tss|gc|id|ids|index|rank|name"
    r"|exons?|introns?|transcripts|isoforms|version|score|stat|statistic|fc|ratio|se|pct|percent"
    r"|gene|probes?|probeset|feature|cluster|module|significant|flag|detected|number|row|lr"
)
_WHOLE_HEADINGS = (
    r"(gene|tx|cds|exon(ic)?|transcript|feature|union|eff(ective)?)(start|end|len(gth)?|size|width"
    r"|gc|count|version)s?(bp)?|(start|end|stop)(pos(ition)?|bp|site)|gc(content|percent(age)?"
    r"|pct|frac(tion)?)|(percent(age)?|pct)(gene)?gc(content)?|(entrez|ncbi|gene|probe(set)?|tax"
    r"|feature|transcript|arrayaddress)(gene)?ids?|entrezgene|idref|n(um)?(exons|transcripts)"
    r"|.*(pval(ue)?|qval(ue)?|padj(ust(ed)?)?|log(2|10)?fc|foldchange).*|(gene)?chrom(osome)?name"
)
# Words for a figure that was computed from the samples.
_SUMMARISES = (
    r"totals?|sums?|means?|averages?|avg|ave|median|max(imum)?|min(imum)?|sd|std|stdev|stddev|sem"
    r"|var|variance|cv|mad|iqr|basemean|aveexpr|amean|logcpm|rowsums?|rowmeans?"
)
_FILLER = r"row|grand|base|expr(ession)?|counts?|reads|all|of|samples|tpm|cpm|fpkm|rpkm|norm|dev"
# Ways to quantify one sample, from the most to the least wanted.
_MEASURES = (
    r"raw|counts?|reads|numreads|readcount|unstranded",
    r"",
    r"tpm",
    r"cpm|rpm|tmm|norm|normali[sz]ed|scaled",
    r"fpkm|rpkm|abundance",
    r"rpk|cov|coverage|stranded|vst|rlog",
)
# Words for the uncertainty of a sample's estimate. The second kind also names doses and variants.
_BOUNDS = r"conf|ci|lb|ub|variance|uncertainty|stdev|stddev"
_MAY_BOUND = r"lo|low|lower|hi|high|upper|sd|se|sem|var"
_QUALIFIERS = r"est|expected|num|read|uq|first|second"


@dataclass(frozen=True)
class Heading:
    """A column's name, and what it suggests.

    Attributes:
        kind: ``"description"`` of the genes, ``"summary"`` of the samples, or ``""``.
        sure: False if a sample could well have this name too, as ``start`` or ``Total_RNA``.
        in_series: whether other headings differ from it only in their numbers.
        pooled: whether it names a pool or a mixture.
        sample: the heading without any word for a measure, such as ``TPM``.
        measure: the rank of that word, with raw counts first. 1 if there is none.
        bound_of: if it may name a sample's uncertainty, as ``S1_conf_lo`` does, that ``sample``.
        sure_bound: False if another sample could have that name, as ``S1_low``.
    """

    text: str
    kind: str
    sure: bool
    in_series: bool
    pooled: bool
    sample: str
    measure: int
    bound_of: str | None
    sure_bound: bool


def read_headings(texts: Sequence[str]) -> list[Heading]:
    patterns = [re.sub(r"\d+", "0", text.lower()) for text in texts]
    repeats = Counter(patterns)
    headings = [
        _read(text, repeats[pattern] > 1 and "0" in pattern)
        for text, pattern in zip(texts, patterns, strict=True)
    ]
    # Beside a test's results, t and B are statistics. Beside A and C, B is a sample.
    letters = {pattern for pattern in patterns if len(pattern) == 1}
    if letters <= set("pqtbfz") and any(heading.sure for heading in headings):
        return [replace(h, kind="description") if len(h.text) == 1 else h for h in headings]
    return headings


def names_genes(text: str) -> bool:
    """Whether this is a usual heading for the genes' own names."""
    names = r"(entrez|ncbi|ensembl|hgnc)?(gene|probe(set)?|feature|transcript|target)?"
    plain = re.sub(r"[\W_]", "", text).lower()
    return re.fullmatch(rf"{names}(id|idref|name|symbol|index)?s?", plain) is not None


def _read(text: str, in_series: bool) -> Heading:
    # featureCounts heads a sample with its path, whose folders say nothing of the column.
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text[-200:].rpartition("/")[2]).lower()
    words = re.findall(r"[^\W\d_]+|\d+", spaced)

    def has(pattern: str) -> bool:
        return any(re.fullmatch(pattern, word) for word in words)

    kind, sure = "", False
    if re.fullmatch(_WHOLE_HEADINGS, "".join(words)) or has(_DESCRIBES):
        kind, sure = "description", True
    elif has(_SUMMARISES) or "".join(words) == "logcpm":
        if not has("signal|intensity"):  # Illumina's AVG_Signal is the sample itself.
            kind = "summary"
            sure = all(re.fullmatch(f"{_SUMMARISES}|{_FILLER}|log", word) for word in words)
    elif has(_MAY_DESCRIBE) and not in_series:
        kind = "description"
    measure = max((rank for rank, pattern in enumerate(_MEASURES) if has(pattern)), default=1)
    ignored = "|".join([*_MEASURES, _QUALIFIERS]) if measure != 1 else ""
    sample = " ".join(word for word in words if not re.fullmatch(ignored, word))
    pooled = has(r"pool(ed)?|mix(ed|ture)?|bulk|ref(erence)?")
    bound = f"{_BOUNDS}|{_MAY_BOUND}"
    rest = [word for word in sample.split() if not re.fullmatch(bound, word)]
    bound_of = " ".join(rest) if has(bound) and rest else None
    return Heading(text, kind, sure, in_series, pooled, sample, measure, bound_of, has(_BOUNDS))
