"""The README's headlines, from the results of the other benchmarks. It measures nothing."""

from collections.abc import Iterator
from contextlib import suppress
from statistics import median_low

from benchmarks.harness import MissingResultError, format_table, load_result, parse_cases

SIZES = "{NuMax} components, where PCA needs {PCA} and a Gaussian matrix {Gaussian}"


def iter_headlines() -> Iterator[tuple[str, str]]:
    """Yield each task whose result is stored, with that result."""
    with suppress(MissingResultError):
        runs = load_result("coverage_mnist")
        sizes = {name: median_low(runs[name]["sizes"]) for name in ("NuMax", "PCA", "Gaussian")}
        task = "A guarantee for 99% of new images, from 4,000 of MNIST at delta 0.4"
        yield task, f"{SIZES.format(**sizes)} (medians of eight seeds)"
    with suppress(MissingResultError):
        if run := load_result("default_fit")["cases"].get("mnist"):
            result = "{components} components, certified on 1.8 billion pairs, in {seconds:.0f} s"
            yield "All of MNIST at delta 0.4", result.format(**run)
    with suppress(MissingResultError):
        result = (
            "Fitted and certified in {seconds:.0f} s, at a worst distortion of {distortion:.2f}, "
            "where PCA has {pca_distortion:.2f}"
        )
        task = "GPT-2's 50,257 token vectors, from 768 to 256 dimensions"
        yield task, result.format(**load_result("fits_gpt2"))


TABLES = {"headlines": lambda: format_table(["Task, on two cores", "Result"], iter_headlines())}


def main() -> None:
    parse_cases(__doc__)


if __name__ == "__main__":
    main()
