"""Runs pip's commands one after another, in the environment's Python and with pip's own settings.

Each line of the standard input is a job, and the answers are lines of JSON among pip's output.
pip still chooses, logs in, downloads and checks. The hooks here only keep it from passing over an
index in silence and from downloading what a plan does not need, and tell what it has found. They
rest on pip's internals, so wheelpatch depends on one series of its releases.
"""

import gc
import hashlib
import json
import os
import re
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, partial
from importlib import import_module, machinery, util
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any

_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".rs", ".f", ".f90", ".pyx", ".go")
_YOUNG_OBJECTS = 50_000  # Pages make many objects that stay, and collecting looks at them all.
_TAGS = re.compile(r"-([\w.]+-[\w.]+-[\w.]+)\.whl(#sha256=\w+)?$")

job: dict[str, Any] = {}
remembered: dict[str, Any] = {}
pure: set[str] = set()
ahead: dict[str, Future[Any]] = {}
threads = ThreadPoolExecutor(8)


def tell(**fields: object) -> None:
    print(f"\n{json.dumps({'wheelpatch': fields})}\n", end="", flush=True)


def pips(module: str) -> Any:
    return import_module(f"pip._internal.{module}")


def hook(owner: Any, name: str, function: Callable[..., Any]) -> None:
    """Put `function` in the place of one of pip's, which it is given first."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *values, **named: function(original, *values, **named))


def recall(kind: str, link: Any, find: Callable[[], str | None]) -> str | None:
    """A fact about a file. If the index gives the file's hash, the fact outlasts this run."""
    key = hashlib.sha256(f"{kind} {link.url} {link.hash}".encode()).hexdigest()
    path = Path(job["cache"], key)
    with suppress(OSError):
        return remembered.get(key) or path.read_text("utf-8")
    if found := find():
        remembered[key] = found
        with suppress(OSError):
            if link.has_hash:
                path.parent.mkdir(parents=True, exist_ok=True)
                part = path.with_suffix(f".{os.getpid()}")
                part.write_text(found, "utf-8")
                part.replace(path)
    return found


def options(original: Any, command: Any, words: list[str]) -> Any:
    found, rest = original(command, words)
    found.quiet, found.verbose, found.debug_mode, found.no_color = 0, 0, False, True
    found.no_input, found.disable_pip_version_check, found.progress_bar = True, True, "raw"
    found.require_venv, found.use_user_site, found.json_report_file = False, False, None
    found.target_dir = found.prefix_path = found.root_path = found.python = None
    if "legacy-resolver" in found.deprecated_features_enabled:
        print("ERROR: A plan needs today's resolver. Unset use-deprecated=legacy-resolver.")
        raise SystemExit(1)
    if not {":all:", *job["wheels_only"]} & found.format_control.no_binary:
        found.format_control.only_binary |= set(job["wheels_only"])
    return found, rest


def page(original: Any, collector: Any, link: Any, *values: Any, **named: Any) -> Any:
    """A page of links serves every project, and is read once."""
    if not link.cache_link_parsing:
        return original(collector, link, *values, **named)
    if link.url not in remembered:
        remembered[link.url] = original(collector, link, *values, **named)
    return remembered[link.url]


def candidates(original: Any, finder: Any, name: str) -> Any:
    """A project's files are looked for once, unless the places or the formats change."""
    if (coming := ahead.get(name)) and current_thread() is main_thread() and not coming.cancel():
        coming.result()
    remembered.setdefault("tags", finder.target_python.get_unsorted_tags())
    formats = sorted(finder.format_control.get_allowed_formats(name))
    key = f"{name} {formats} {finder.search_scope} {finder._locked_links.get(name)}"
    if key not in remembered:
        remembered[key] = original(finder, name), set(finder._requires_python_skipped)
    finder._requires_python_skipped |= remembered[key][1]  # pip names them if nothing fits.
    return remembered[key][0]


def dependencies(original: Any, provider: Any, candidate: Any) -> Any:
    """pip reads one page after another, so threads begin with those that it is about to need.

    No index is asked for a project that is installed, or that comes from an address.
    """
    factory, base = provider._factory, getattr(candidate, "base", candidate)
    if hasattr(base, "dist") and not provider._ignore_dependencies:
        made = (
            *factory._link_candidate_cache.values(),
            *factory._editable_candidate_cache.values(),
        )
        known = {*ahead, *factory._installed_dists, *(each.name for each in made)}
        known |= {name for name, each in provider.constraints.items() if each.links}
        for each in base.dist.iter_dependencies(getattr(candidate, "extras", ())):
            name = import_module("pip._vendor.packaging.utils").canonicalize_name(each.name)
            if name not in known and not each.url:
                ahead[name] = threads.submit(factory._finder.find_all_candidates, name)
            known.add(name)
    return original(provider, candidate)


def link_to_file(original: Any, file: dict[str, Any], *values: Any, **named: Any) -> Any:
    """Most files on a page are wheels for other machines, which pip is slow to find out."""
    found = _TAGS.search(file.get("url") or file.get("href") or "")
    return None if found and is_foreign(found[1]) else original(file, *values, **named)


@cache
def is_foreign(tags: str) -> bool:
    with suppress(ValueError):
        parsed = import_module("pip._vendor.packaging.tags").parse_tag(tags)
        return bool(parsed.isdisjoint(remembered["tags"]))
    return False


def unread_page(_: Any, link: Any, reason: Any, meth: object = None) -> None:
    status = getattr(getattr(reason, "response", None), "status_code", None)
    # PyTorch's own index answers 403 for a project that it lacks.
    lacks = status == 404 or (status == 403 and link.netloc == "download.pytorch.org")
    if job["strict"] or not lacks:
        job["failure"] = "refused" if status else "unreachable"
        raise pips("exceptions").InstallationError(f"{link} could not be read: {reason}")


def metadata(original: Any, preparer: Any, requirement: Any) -> Any:
    """What a wheel requires: from the index, an earlier run, or the end of the wheel."""
    link, name = requirement.link, requirement.name
    if job["task"] == "fetch" or preparer.require_hashes or not (link.is_wheel and name):
        return None

    def find() -> str | None:
        found = original(preparer, requirement)
        if not (found or link.is_file):
            lazy, errors = pips("network.lazy_wheel"), pips("exceptions")
            with suppress(lazy.HTTPRangeRequestUnsupported, errors.NetworkConnectionError):
                found = lazy.dist_from_wheel_url(name, link.url_without_fragment, preparer._session)
        return str(found.read_text("METADATA")) if found else None

    text = recall("metadata", link, find) if job["task"] == "resolve" else None
    if job["task"] == "look-up":
        version = pips("models.wheel").Wheel(link.filename).version
        text = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    if not text:
        return None
    # pip parses this again for each field that it reads, so the description is left out.
    fields = text.partition("\n\n")[0]
    return pips("metadata").get_metadata_distribution(f"{fields}\n".encode(), link.filename, name)


def download(original: Any, downloader: Any, link: Any, folder: str) -> Any:
    """A wheel is downloaded once, into wheelpatch's folder."""
    if not link.is_wheel:
        return original(downloader, link, folder)
    path = Path(job["wheels"], link.filename)
    if remembered.get(str(path)) != link.url_without_fragment or not path.exists():
        tell(downloading=link.filename)
        os.replace(original(downloader, link, folder)[0], path)
        remembered[str(path)] = link.url_without_fragment
    return str(path), "application/zip"


def prepare(original: Any, requirement: Any, *values: Any, **named: Any) -> Any:
    """Nothing is compiled on behalf of another platform, as a source's metadata might be."""
    if requirement.link.is_wheel:
        found = original(requirement, *values, **named)
        recall("metadata", requirement.link, partial(found.read_text, "METADATA"))
        return found
    files = (name for _, _, names in os.walk(requirement.source_dir) for name in names)
    if not any(name.lower().endswith(_COMPILED) for name in files):
        pure.add(requirement.link.url)
    elif job["foreign"]:
        job["failure"] = "foreign"
        tell(source=requirement.name or requirement.link.filename)
        raise pips("exceptions").InstallationError("It would be compiled.")
    return original(requirement, *values, **named)


def resolve(original: Any, resolver: Any, *values: Any, **named: Any) -> Any:
    errors, preparer = pips("exceptions"), resolver.factory.preparer
    preparer.require_hashes &= job["task"] != "look-up"
    try:
        result = original(resolver, *values, **named)
    except errors.HashErrors as error:
        mismatch = any(isinstance(each, errors.HashMismatch) for each in error.errors)
        job["failure"] = "hash" if mismatch else "unsatisfiable"
        raise
    except (errors.DistributionNotFound, errors.UnsupportedPythonVersion, errors.UnsupportedWheel):
        job.setdefault("failure", "unsatisfiable")
        raise
    except errors.HashError as error:
        job["failure"] = "hash" if isinstance(error, errors.HashMismatch) else "unsatisfiable"
        raise
    finally:
        wait([each for each in ahead.values() if not each.cancel()])
        ahead.clear()
    if job["task"] != "fetch":
        rows = list(threads.map(partial(describe, preparer._session), result.all_requirements))
        chosen = resolver._result.mapping
        tell(rows=rows, names=[name for name in chosen if name[0].isalnum() and "[" not in name])
    return result


def describe(session: Any, requirement: Any) -> dict[str, Any]:
    link = requirement.cached_wheel_source_link or requirement.link

    def size() -> str | None:
        with suppress(Exception):  # The size is only shown.
            headers = {"Accept-Encoding": "identity"}
            answer = session.head(link.url_without_fragment, headers=headers, allow_redirects=True)
            return str(int(answer.headers["Content-Length"])) if answer.ok else None
        return None

    return {
        "name": requirement.name,
        "version": str(requirement.get_dist().version),
        "address": link.url if not link.has_hash else link.url_without_fragment,
        "digest": f"{link.hash_name}={link.hash}" if link.has_hash else "",
        "size": 0 if link.is_vcs or link.is_existing_dir() else recall("size", link, size),
        "yanked": link.is_yanked,
        "direct": requirement.is_direct,
        "editable": requirement.editable,
        "pure": link.url in pure,
        "requires": requirement.get_dist().metadata.get_all("Requires-Dist", []),
    }


def install_hooks() -> None:
    collector, preparing = pips("index.collector"), pips("operations.prepare")
    hook(pips("cli.base_command").Command, "parse_args", options)
    hook(collector.LinkCollector, "fetch_response", page)
    hook(pips("index.package_finder").PackageFinder, "find_all_candidates", candidates)
    hook(pips("resolution.resolvelib.provider").PipProvider, "get_dependencies", dependencies)
    hook(pips("models.link").Link, "from_json", link_to_file)
    hook(pips("models.link").Link, "from_element", link_to_file)
    hook(collector, "_handle_get_simple_fail", unread_page)
    hook(preparing.RequirementPreparer, "_fetch_metadata_only", metadata)
    hook(preparing, "_get_prepared_distribution", prepare)
    hook(pips("network.download").Downloader, "__call__", download)
    hook(pips("resolution.resolvelib.resolver").Resolver, "resolve", resolve)
    # It must not prompt, and would then leave a keyring alone.
    logins = pips("network.auth").MultiDomainBasicAuth
    logins.use_keyring = property(lambda self: self.keyring_provider != "disabled")
    # These let it answer for a Python that it cannot run under, or for another machine.
    installed = pips("metadata").get_environment
    factory = pips("resolution.resolvelib.factory")
    hook(factory, "get_default_environment", lambda _: installed(job["folders"]))
    hook(pips("cli.cmdoptions"), "check_dist_restriction", lambda *_, **__: None)
    markers = import_module("pip._vendor.packaging.markers")
    hook(markers, "default_environment", lambda found: found() | job["markers"])


def run(verb: str, *words: str) -> object:
    command = pips("commands").create_command(verb)
    command.parser.name = "install"  # Every command is to read that section of the settings.
    return command.main(list(words))


def tell_settings() -> int:
    parser = pips("commands").create_command("install").parser
    parser.parse_args([])
    items = parser._get_ordered_configuration_items()
    tell(settings=[key for key, value in items if value.lower() not in ("0", "false", "no", "off")])
    return 0


def main(pip_folder: str, prefix: str) -> None:
    """`pip_folder` holds the package pip, and `prefix` the environment's own file of settings."""
    gc.set_threshold(_YOUNG_OBJECTS)
    spec: Any = machinery.PathFinder.find_spec("pip", [pip_folder])
    sys.modules["pip"] = util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["pip"])
    settings = pips("configuration")
    own = {"site": [os.path.join(prefix, settings.CONFIG_BASENAME)]}
    hook(settings, "get_configuration_files", lambda found: found() | own)
    for count, line in enumerate(sys.stdin):
        job.clear()
        job.update(json.loads(line))
        os.environ.update(job["variables"])
        if not count:
            install_hooks()
        try:
            status = run(*job["words"]) if job["words"] else tell_settings()
        except SystemExit as error:  # It cannot read its settings or its arguments.
            status = error.code or 1
        tell(status=status, failure=job.get("failure", ""))


if __name__ == "__main__":
    # The modules beside this one would hide others.
    sys.path[:] = [each for each in sys.path if Path(each) != Path(__file__).resolve().parent]
    main(*sys.argv[1:])
