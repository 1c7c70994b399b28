"""Edits a project's pyproject.toml, and keeps its layout and its comments.

What a card needs goes into a dependency group of its own. A group is not published with the
project, and a later run can tell our lines from the user's.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import tomlkit
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from tomlkit.exceptions import TOMLKitError

from wheelpatch.cuda.data import tomllib
from wheelpatch.installing.contents import parsed

GROUP = "wheelpatch"
WHEELS = "wheelpatch-wheels"


@dataclass(frozen=True)
class Recorded:
    """One requirement of the group. It is met by a `path` in the project, or by a `url`."""

    requirement: Requirement
    path: str = ""
    url: str = ""

    @property
    def name(self) -> str:
        return self.requirement.name

    @property
    def source(self) -> dict[str, str]:
        return {key: value for key, value in (("path", self.path), ("url", self.url)) if value}


class Pyproject(ABC):
    """`markers` describes this machine. Other platforms, and older Pythons, keep what they had."""

    TOOL = ""

    def __init__(self, text: str, markers: Mapping[str, str]) -> None:
        self._text = text
        self._document: Any = tomlkit.parse(text)
        self._ending = "\r\n" if "\r\n" in text else "\n"
        self._markers = dict(markers)
        tests = [
            ("sys_platform", "==", "!="),
            ("platform_machine", "==", "!="),
            ("python_version", ">=", "<"),
        ]
        self._here = " and ".join(f"{key} {holds} '{markers[key]}'" for key, holds, _ in tests)
        self._elsewhere = " or ".join(f"{key} {fails} '{markers[key]}'" for key, _, fails in tests)

    def edited(self, edit: Callable[["Pyproject"], None]) -> str | None:
        """The text after an edit, or None if it cannot be made in this file's layout.

        tomlkit misplaces what is added below dotted keys or in an inline table. So the result must
        read like that for a plain layout, and if it does not, the tool's table is written anew.
        """

        def after(text: str) -> str:
            edit(document := type(self)(text, self._markers))
            return re.sub(r"\r?\n", self._ending, tomlkit.dumps(document._document))

        def with_plain_table() -> str:
            document: Any = tomlkit.parse(self._text)
            own = {self.TOOL: document["tool"].pop(self.TOOL).unwrap()}
            return f"{tomlkit.dumps(document)}\n{tomlkit.dumps({'tool': own})}"

        expected = tomllib.loads(after(tomlkit.dumps(self._document.unwrap())))
        for is_anew in (False, True):
            with suppress(TOMLKitError, ValueError, KeyError):
                text = after(with_plain_table() if is_anew else self._text)
                if tomllib.loads(text) == expected:
                    return self._text if expected == tomllib.loads(self._text) else text
        return None

    def get(self, *keys: str) -> Any:
        """The value under some keys, or an empty table."""
        found = self._document
        for key in keys:
            found = found.get(key, {})
        return found

    @property
    def dependencies(self) -> list[Requirement]:
        """Those of `[project]` that hold on this machine."""
        every = parsed(self.get("project", "dependencies"))
        return [each for each in every if not each.marker or each.marker.evaluate(self._markers)]

    @property
    def lists_dependencies(self) -> bool:
        project = self.get("project")
        return bool(project) and "dependencies" not in project.get("dynamic", ())

    def require(self, new: Requirement) -> None:
        """Put a requirement into `[project]`, in the place of the one that holds here."""
        lines = self._array("project", "dependencies")
        for index, line in enumerate(lines):
            for old in parsed([line]):
                if old.name == new.name and old in self.dependencies:
                    both = Requirement(str(new))
                    both.extras, both.marker = old.extras | new.extras, old.marker
                    if both != old:
                        lines[index] = _spelled(both)
                    return
        lines.append(_spelled(new))

    @abstractmethod
    def kept(self) -> dict[str, Recorded]:
        """What the group has for this platform."""

    @abstractmethod
    def keep(self, entries: Sequence[Recorded], displaced: Collection[str]) -> None:
        """Make these the group's entries for this platform, and do without the `displaced`."""

    @abstractmethod
    def has_own_source(self, name: str) -> bool:
        """Whether the user has said where a package is to come from."""

    def _is_for_here(self, marker: object) -> bool:
        """Whether a marker holds on this platform, under this Python or under a later one."""
        later = {**self._markers, "python_version": "3.99"}
        return not marker or any(map(Marker(str(marker)).evaluate, (self._markers, later)))

    def _table(self, *keys: str) -> Any:
        found = self._document
        for key in keys:
            if key not in found:
                found[key] = tomlkit.table(is_super_table=key != keys[-1])
            found = found[key]
        return found

    def _array(self, *keys: str) -> Any:
        table = self._table(*keys[:-1])
        if not table.get(keys[-1]):
            table[keys[-1]] = tomlkit.array().multiline(True)
        return table[keys[-1]]


class ForUv(Pyproject):
    TOOL = "uv"

    def kept(self) -> dict[str, Recorded]:
        found = {}
        for each in parsed(map(str, self.get("dependency-groups", GROUP))):
            if self._is_for_here(each.marker):
                ours = next(filter(self._is_ours, self._sources(each.name)), {})
                each.marker = None
                found[each.name] = Recorded(each, ours.get("path", ""), ours.get("url", ""))
        return found

    def has_own_source(self, name: str) -> bool:
        own = (each for each in self._sources(name) if not self._is_ours(each))
        return any(self._is_for_here(each.get("marker")) for each in own)

    def keep(self, entries: Sequence[Recorded], displaced: Collection[str]) -> None:
        before, new = self.kept(), {each.name: each for each in entries}
        if (before != new) or not entries:
            lines = list(map(str, self.get("dependency-groups", GROUP)))
            lines = [x for x in lines if not any(self._is_for_here(e.marker) for e in parsed([x]))]
            lines += (f"{each.requirement}; {self._here}" for each in entries)
            if not (lines or before):
                return
            self._table("dependency-groups")[GROUP] = _lines(sorted(lines))
        self._install_by_default()
        for name in displaced:
            overrides = self._array("tool", "uv", "override-dependencies")
            if name not in {each.name for each in parsed(overrides)}:
                overrides.append(f"{name}; {self._elsewhere}")
        for name in sorted({*before, *new}):
            source = new[name].source if name in new else {}
            if source != (before[name].source if name in before else {}):
                self._set_source(name, source)

    def _install_by_default(self) -> None:
        settings = self._table("tool", "uv")
        if "default-groups" not in settings:
            # uv's own default is the group `dev`, which must exist once it is named.
            self._table("dependency-groups").setdefault("dev", [])
            settings["default-groups"] = ["dev"]
        if (groups := settings["default-groups"]) != "all" and GROUP not in groups:
            groups.append(GROUP)

    def _key(self, name: str) -> str:
        keys = self.get("tool", "uv", "sources")
        return next((key for key in keys if canonicalize_name(key) == name), name)

    def _sources(self, name: str) -> list[dict[str, Any]]:
        found = self.get("tool", "uv", "sources", self._key(name))
        return [dict(each) for each in (found if isinstance(found, list) else [found]) if each]

    def _is_ours(self, source: Mapping[str, Any]) -> bool:
        marker = source.get("marker", "")
        return bool(_OUR_MARKER.fullmatch(marker)) and self._is_for_here(marker)

    def _set_source(self, name: str, source: Mapping[str, str]) -> None:
        """uv demands that the markers of a package's sources exclude each other."""
        sources = [each for each in self._sources(name) if not self._is_ours(each)]
        for each in sources if source else ():
            marker = each.get("marker", "")
            if self._elsewhere not in marker and not _OUR_MARKER.fullmatch(marker):
                each["marker"] = f"({marker}) and ({self._elsewhere})".removeprefix("() and ")
        sources += [{**source, "marker": self._here}] * bool(source)
        table = self._table("tool", "uv", "sources")
        if sources:
            table[self._key(name)] = _lines(map(_inline, sources))
        else:
            del table[self._key(name)]


class ForPoetry(Pyproject):
    TOOL = "poetry"
    _KEYS = ("tool", "poetry", "group", GROUP, "dependencies")

    @property
    def lists_dependencies(self) -> bool:
        own = self.get("tool", "poetry", "dependencies").keys() - {"python"}
        return super().lists_dependencies and bool(self.get("project", "dependencies") or not own)

    def kept(self) -> dict[str, Recorded]:
        found = {}
        for name in self.get(*self._KEYS):
            for each in self._variants(name):
                if self._is_for_here(each.get("markers")):
                    version = each.get("version", "*").strip("*")
                    line = f"{name}[{','.join(each.get('extras', ()))}]{version}"
                    found[name] = Recorded(
                        Requirement(line), each.get("path", ""), each.get("url", "")
                    )
        return found

    def has_own_source(self, name: str) -> bool:
        own = self.get("tool", "poetry", "dependencies")
        rows = (row for key, row in own.items() if canonicalize_name(key) == name)
        return any(isinstance(row, list | dict) and "source" in str(row) for row in rows)

    def keep(self, entries: Sequence[Recorded], displaced: Collection[str]) -> None:
        """Poetry cannot be told to do without a package."""
        before, new = self.kept(), {each.name: each for each in entries}
        for name in sorted(name for name in {*before, *new} if before.get(name) != new.get(name)):
            rows = [x for x in self._variants(name) if not self._is_for_here(x.get("markers"))]
            if each := new.get(name):
                row: dict[str, Any] = each.source or {"version": str(each.requirement.specifier)}
                row |= {"version": "*"} if row.get("version") == "" else {}
                row |= (
                    {"extras": sorted(each.requirement.extras)} if each.requirement.extras else {}
                )
                rows.append({**row, "markers": self._here})
            table = self._table(*self._KEYS)
            if rows:
                table[name] = _lines(map(_inline, rows)) if rows[1:] else _inline(rows[0])
            else:
                del table[name]

    def _variants(self, name: str) -> list[dict[str, Any]]:
        found = self.get(*self._KEYS, name)
        rows = found if isinstance(found, list) else [found]
        return [{"version": each} if isinstance(each, str) else dict(each) for each in rows if each]


_OUR_MARKER = re.compile(
    r"sys_platform == \S+ and platform_machine == \S+ and python_version >= \S+"
)


def _spelled(requirement: Requirement) -> str:
    return str(requirement).replace('"', "'")


def _inline(values: Mapping[str, Any]) -> Any:
    table = tomlkit.inline_table()
    table.update(values)
    return table


def _lines(values: Iterable[Any]) -> Any:
    array = tomlkit.array().multiline(True)
    array.extend(values)
    return array
