"""Generates the catalogue of releases from real wheels, and prints the README's table from it.

    python -m tools.catalogue                  measure each release that the catalogue lacks
    python -m tools.catalogue torch --again    measure one anew, as its signature file changed
    python -m tools.catalogue --missing        list what is left to measure
    python -m tools.catalogue --table          print which cards get which frameworks

It fetches the members that matter of one wheel at a time, saves the facts and deletes the files, so
it can be stopped at any time. docs/internals/catalogue.md tells more.
"""

import argparse
import sys
import time
from http.client import HTTPException
from itertools import zip_longest

from packaging.requirements import Requirement

from tests.helpers.measuring import listed, measure, other_packages, save
from wheelpatch.catalogue.families import (
    families,
    family_of,
    releases,
)
from wheelpatch.errors import WheelpatchError
from wheelpatch.signatures import load_signatures
from wheelpatch.verdict.judge import options
from wheelpatch.verdict.judgement import Route
from wheelpatch.verdict.other_releases import best

CARDS = {
    "GTX 500 (2.1)": 21,
    "GTX 600, 770 (3.0)": 30,
    "GTX 780, GT 710, K40 (3.5)": 35,
    "GTX 900 (5.2)": 52,
    "GTX 10, P40 (6.1)": 61,
    "V100 (7.0)": 70,
    "RTX 20 to 40 (7.5 to 8.9)": 86,
    "RTX 50 (12.0)": 120,
}
HOW = {
    Route.PUBLISHED: "",
    Route.PATCHED: ", patched",
    Route.LIFTED: ", lifted",
    Route.PARTIAL: ", in part",
}


def in_order(lists):
    """The newest of each distribution and platform first, then the next newest, and so on."""
    queues = [
        [b for b in builds if b.platform == p] for p in ("linux", "windows") for builds in lists
    ]
    return [build for rank in zip_longest(*queues) for build in rank if build]


def generate(builds, again):
    signatures, failed = load_signatures([]), 0
    for build in builds:
        started = time.process_time()
        if again or is_missing(build):
            try:
                release = measure(build, signatures)
            except (WheelpatchError, OSError, HTTPException) as error:
                print(*build.key, f"failed: {error}", flush=True)
                failed += 1
                continue
            releases.cache_clear()  # Another run may be working on the same file.
            others = (each for each in releases(build.name) if not replaces(release, each))
            save(build.name, [release, *others])
            print(*build.key, f"{time.process_time() - started:.1f} CPU s", flush=True)
    return failed


def replaces(new, old):
    same = new.minor == old.minor if family_of(new.name) else new.version == old.version
    return same and new.platform == old.platform


def is_missing(build):
    return build.key not in {(r.name, r.version, r.platform) for r in releases(build.name)}


def table(platform="linux"):
    """In Markdown, the release that `install` takes for each generation of cards."""
    signatures = load_signatures([])

    def cell(family, sm):
        found = options(family, platform, [sm], signatures)
        if not (option := best(found)):
            return "none"
        text = f"{'.'.join(map(str, option.minor))}{HOW[option.route]}"
        if found[0].minor > option.minor:
            lifted = [each for each in found if each.route is Route.LIFTED]
            if lifted and lifted[0].minor > option.minor:
                text += f"; {'.'.join(map(str, lifted[0].minor))}, lifted"
        return text

    rows = [["Card", *(family.title for family in families())], ["---"] * (len(families()) + 1)]
    rows += [[card, *(cell(family, sm) for family in families())] for card, sm in CARDS.items()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    names = [name for each in families() for name in (*each.gpu_names, *each.companions)]
    names += other_packages()
    parser.add_argument("wanted", nargs="*", metavar="NAME[==VERSION]", help=", ".join(names))
    parser.add_argument("--platform", choices=["linux", "windows"])
    parser.add_argument("--index", default="https://pypi.org/simple")
    parser.add_argument("--again", action="store_true", help="also those that are measured")
    parser.add_argument("--missing", action="store_true")
    parser.add_argument("--table", action="store_true")
    given = parser.parse_args()
    if given.table:
        print(table(given.platform or "linux"), end="")
        return 0
    wanted = [Requirement(text) for text in given.wanted or names]
    lists = [listed(name, given.index) for name in dict.fromkeys(each.name for each in wanted)]
    builds = [
        build
        for build in in_order(lists)
        if given.platform in (None, build.platform)
        and any(each.name == build.name and build.version in each.specifier for each in wanted)
    ]
    if given.missing:
        for build in filter(is_missing, builds):
            print(*build.key, f"{build.file.get('size', 0) / 1e6:.0f} MB")
        return 0
    return 1 if generate(builds, given.again) else 0


if __name__ == "__main__":
    sys.exit(main())
