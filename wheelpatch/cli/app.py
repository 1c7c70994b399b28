"""The commands and their options.

A command imports the library inside its function, so that `--help` and completion stay quick.
"""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Exit, Option

from wheelpatch._version import __version__
from wheelpatch.cli import terminal
from wheelpatch.cli.streams import INTERRUPTED
from wheelpatch.cli.terminal import say
from wheelpatch.errors import AdvisedError

Targets = Annotated[
    list[str] | None,
    Argument(
        metavar="[TARGET]...",
        help="A wheel, a folder, a library, or the name of a package that pip or conda installed. "
        "Default: the installed packages with GPU code.",
        show_default=False,
    ),
]
Cards = Annotated[
    list[str] | None,
    Option(
        "--cc",
        metavar="CC",
        help="A capability (3.0, sm_30), a list (3.0,5.0,6.1) or a card's name; repeatable. "
        "Default: the cards here.",
        show_default=False,
    ),
]
Python = Annotated[
    Path | None,
    Option(
        "--python",
        metavar="EXE_OR_VENV",
        help="The framework's environment. Default: the active one.",
        show_default=False,
    ),
]
Signatures = Annotated[
    list[Path] | None,
    Option("--signatures", metavar="DIR", help="Add your own signature files.", show_default=False),
]
Output = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        metavar="DIR",
        help="Write the result here. Default: wheelhouse for a wheel; in place for the rest.",
        show_default=False,
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
InstalledTarget = Annotated[
    str | None,
    Argument(
        metavar="[TARGET]",
        help="An installed package, or a folder with a Python of its own. "
        "Default: each framework in the environment.",
        show_default=False,
    ),
]
Ops = Annotated[
    list[str] | None,
    Option(
        "--ops",
        metavar="NAME,...",
        help="Only these ops, such as softmax,top-k,conv2d. Default: the usual ones.",
        show_default=False,
    ),
]
OpTimeout = Annotated[
    float | None,
    Option(
        "--timeout",
        metavar="SECONDS",
        help="The limit for the start, and for each op. Default: long enough for a first run.",
        show_default=False,
    ),
]
CpuOnly = Annotated[
    bool, Option("--cpu-only", help="Run the ops on the CPU. This says nothing about a card.")
]
Routes = Annotated[
    list[str] | None,
    Option(
        "--routes",
        metavar="NAME,...",
        help="Only these routes, such as lowered,lifted. Default: all.",
        show_default=False,
    ),
]
KernelTimeout = Annotated[
    float | None,
    Option(
        "--timeout",
        metavar="SECONDS",
        help="The limit for loading each module, and for each kernel. Default: 60.",
        show_default=False,
    ),
]


def _option(flag: str, metavar: str, text: str, *short: str) -> object:
    return Option(flag, *short, metavar=metavar, help=text, show_default=False)


_DECLINED = 1
Requirements = Annotated[
    list[str] | None,
    Argument(
        metavar="[REQUIREMENT]...",
        help='As for pip: torch, "tensorflow==2.20.0". Default: repair what is installed.',
        show_default=False,
    ),
]
Files = Annotated[
    list[str] | None, _option("--requirement", "FILE", "Add a requirements file.", "-r")
]


def _for_installer(*names: str, metavar: str = "URL") -> Any:
    return Option(*names, metavar=metavar, help="As for pip.", rich_help_panel="For the installer")


WheelFolder = Annotated[
    Path | None,
    _option("--output", "DIR", "Write all wheels and a requirements.txt here instead.", "-o"),
]
Platform = Annotated[
    str | None, _option("--platform", "NAME", "With -o: linux, windows or linux-aarch64.")
]
PythonVersion = Annotated[
    str | None, _option("--python-version", "3.X", "With -o: the Python of the other machine.")
]
Driver = Annotated[
    str | None,
    _option("--driver", "VERSION", "NVIDIA's driver, such as 470. Default: the one here."),
]


app = typer.Typer(
    name="wheelpatch",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"wheelpatch {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Patch a framework wheel for the NVIDIA card that it refuses, and undo it.

    Exit status: 0 done or nothing to do, 1 a check failed, 2 bad usage or bad input, 3 this card
    cannot be served.
    """


@app.command()
def install(
    requirements: Requirements = None,
    files: Files = None,
    cc: Cards = None,
    python: Python = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, and stop.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    folder: WheelFolder = None,
    platform: Platform = None,
    python_version: PythonVersion = None,
    driver: Driver = None,
    allow_partial: Annotated[
        bool, Option("--allow-partial", help="If nothing else fits, accept that some ops fail.")
    ] = False,
    no_project: Annotated[
        bool, Option("--no-project", help="Leave the files of a uv or Poetry project as they are.")
    ] = False,
    precompile: Annotated[
        bool, Option("--precompile", help="Compile all PTX now, and not only the everyday modules.")
    ] = False,
    unpin: Annotated[
        list[str] | None,
        _option(
            "--unpin", "NAME", "Leave this framework's pin for the nearest release that serves."
        ),
    ] = None,
    constraints: Annotated[
        list[str] | None, _for_installer("--constraint", "-c", metavar="FILE")
    ] = None,
    editables: Annotated[
        list[str] | None, _for_installer("--editable", "-e", metavar="DIR")
    ] = None,
    index: Annotated[str | None, _for_installer("--index-url", "-i")] = None,
    extra_indexes: Annotated[list[str] | None, _for_installer("--extra-index-url")] = None,
    links: Annotated[list[str] | None, _for_installer("--find-links", "-f")] = None,
    only_binary: Annotated[
        list[str] | None, _for_installer("--only-binary", metavar="NAME")
    ] = None,
    no_binary: Annotated[list[str] | None, _for_installer("--no-binary", metavar="NAME")] = None,
    no_index: Annotated[bool, _for_installer("--no-index", metavar="")] = False,
    pre: Annotated[bool, _for_installer("--pre", metavar="")] = False,
    signatures: Signatures = None,
    as_json: Json = False,
) -> None:
    """Choose releases for a card, then patch and install them."""
    from wheelpatch import api
    from wheelpatch.cli.views import install as view

    given = {
        "-c": constraints,
        "-e": editables,
        "--index-url": [index] if index else None,
        "--extra-index-url": extra_indexes,
        "--find-links": links,
        "--only-binary": only_binary,
        "--no-binary": no_binary,
        "--no-index": [""] * no_index,
        "--pre": [""] * pre,
    }
    with (
        terminal.reporting_errors(as_json),
        terminal.interruptible(),
        view.Dialogue(yes, as_json) as dialogue,
    ):
        try:
            report = api.install(
                requirements or (),
                cc or (),
                files=files or (),
                options=[(name, value) for name in given for value in given[name] or ()],
                unpin=unpin or (),
                python=python,
                output=folder,
                platform=platform,
                python_version=python_version,
                driver=driver,
                signatures=signatures or (),
                dry_run=dry_run,
                allow_partial=allow_partial,
                project=not no_project,
                precompile=precompile,
                confirm=dialogue.confirm,
                progress=dialogue.progress,
            )
        except AdvisedError as error:
            dialogue.close()
            terminal.say_item(str(error), "error: ", err=True)
            if as_json:
                fields = {"message": error.message, "hint": error.hint, "advice": error.advice}
                terminal.say_json({"error": fields})
            else:
                terminal.say_advice(error.advice)
            raise Exit(error.exit_code) from None
        except KeyboardInterrupt:
            dialogue.close()
            told = "Interrupted. No package is left half installed. Run the same command to go on."
            terminal.say_item(told, "", err=True)
            raise Exit(INTERRUPTED) from None
    if as_json:
        dialogue.warn(report)
        terminal.say_json(report)
    else:
        dialogue.conclude(report)
    offered = report.status == "installed" and any(step.code == "smoke" for step in report.advice)
    if offered and report.driver and not (yes or as_json) and view.agrees("Run smoke now?"):
        smoke(python=python, signatures=signatures)
    raise Exit(_DECLINED if report.status == "declined" else 0)


@app.command()
def inspect(
    targets: Targets = None,
    cc: Cards = None,
    python: Python = None,
    signatures: Signatures = None,
    verbose: Annotated[
        bool, Option("--verbose", "-v", help="Show what each signature matched.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show what is inside, and the verdict for a card."""
    from wheelpatch import api
    from wheelpatch.cli.views import targets as view

    report, error = view.run(
        lambda progress: api.inspect(
            targets, cc or (), python=python, signatures=signatures or (), progress=progress
        ),
        as_json,
    )
    view.say_troubles((each, None) for each in report.targets)
    view.say_troubles((each, each.error) for each in report.failed)
    if not as_json:
        view.show_inspect(report, verbose)
    view.finish(report, error, as_json)


@app.command()
def apply(
    targets: Targets = None,
    cc: Cards = None,
    folder: Output = None,
    python: Python = None,
    signatures: Signatures = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the edits, and write nothing.")
    ] = False,
    allow_partial: Annotated[
        bool, Option("--allow-partial", help="Patch although some ordinary ops will still fail.")
    ] = False,
    precompile: Annotated[
        bool, Option("--precompile", help="Compile PTX now, so that the first run does not stall.")
    ] = False,
    ptxas: Annotated[
        Path | None, Option("--ptxas", metavar="EXE", help="Precompile with this assembler.")
    ] = None,
    copy_unchanged: Annotated[
        bool,
        Option("--copy-unchanged", help="Also copy the targets that need no patch to -o."),
    ] = False,
    verbose: Annotated[
        bool, Option("--verbose", "-v", help="List every change, and all that stays behind.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Rewrite the gates and the kernels for a card."""
    from wheelpatch import api
    from wheelpatch.cli.views import targets as view

    report, error = view.run(
        lambda progress: api.apply(
            targets,
            cc or (),
            output=folder,
            python=python,
            signatures=signatures or (),
            dry_run=dry_run,
            allow_partial=allow_partial,
            precompile=precompile,
            ptxas=ptxas,
            copy_unchanged=copy_unchanged,
            progress=progress,
        ),
        as_json,
    )
    view.say_troubles((each, each.error) for each in report.targets)
    if not as_json:
        view.show_apply(report, verbose)
    view.finish(report, error, as_json)


@app.command()
def revert(
    targets: Targets = None,
    folder: Output = None,
    python: Python = None,
    as_json: Json = False,
) -> None:
    """Restore every byte that a patch changed."""
    from wheelpatch import api
    from wheelpatch.cli.views import targets as view

    report, error = view.run(
        lambda progress: api.revert(targets, output=folder, python=python, progress=progress),
        as_json,
    )
    view.say_troubles((each, each.error) for each in report.targets)
    if not as_json:
        view.show_revert(report)
    view.finish(report, error, as_json)


@app.command()
def verify(
    targets: Targets = None,
    cc: Annotated[
        list[str] | None,
        Option("--cc", metavar="CC", help="Fail unless this card is served as things are now."),
    ] = None,
    python: Python = None,
    signatures: Signatures = None,
    allow_partial: Annotated[
        bool, Option("--allow-partial", help="With --cc, pass although some ordinary ops fail.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Tell whether it is patched, for which card, and still intact."""
    from wheelpatch import api
    from wheelpatch.cli.views import targets as view

    report, error = view.run(
        lambda progress: api.verify(
            targets,
            cc or (),
            python=python,
            signatures=signatures or (),
            allow_partial=allow_partial,
            progress=progress,
        ),
        as_json,
    )
    view.say_troubles((each, each.error) for each in report.targets)
    if not as_json:
        view.show_verify(report)
    view.finish(report, error, as_json, 0 if report.intact and report.serves is not False else 1)


@app.command()
def smoke(
    target: InstalledTarget = None,
    python: Python = None,
    ops: Ops = None,
    timeout: OpTimeout = None,
    cpu_only: CpuOnly = False,
    signatures: Signatures = None,
    as_json: Json = False,
) -> None:
    """Run ops on the card, and check the answers."""
    from wheelpatch import api
    from wheelpatch.cli.views import checks as view

    with terminal.reporting_errors(as_json), terminal.showing_progress() as progress:
        reports = api.smoke(
            target,
            python=python,
            signatures=signatures or (),
            ops=ops or (),
            timeout=timeout,
            cpu_only=cpu_only,
            progress=progress,
        )
    passed = all(report.passed for report in reports)
    if as_json:
        terminal.say_json(
            {"passed": passed, "cpu_only": cpu_only, "targets": view.to_share(reports)}
        )
    else:
        for index, report in enumerate(reports):
            if index:
                say()
            view.show_smoke(report)
    raise Exit(0 if passed else 1)


@app.command()
def selftest(routes: Routes = None, timeout: KernelTimeout = None, as_json: Json = False) -> None:
    """Test wheelpatch itself on the card."""
    from wheelpatch import api
    from wheelpatch.cli.views import checks as view

    with terminal.reporting_errors(as_json), terminal.showing_progress() as progress:
        report = api.selftest(routes=routes or (), timeout=timeout, progress=progress)
    if as_json:
        terminal.say_json(view.anonymous(report, {}))
    else:
        view.show_selftest(report)
    raise Exit(0 if report.passed else 1 if report.failures else 3)


@app.command()
def doctor(
    targets: Targets = None,
    cc: Cards = None,
    python: Python = None,
    signatures: Signatures = None,
    as_json: Json = False,
) -> None:
    """Check the driver, the CUDA libraries and the frameworks."""
    from wheelpatch import api
    from wheelpatch.cli.views import doctor as view

    with terminal.reporting_errors(as_json), terminal.showing_progress() as progress:
        report = api.doctor(
            targets, cc or (), python=python, signatures=signatures or (), progress=progress
        )
    if as_json:
        terminal.say_json(report)
    else:
        view.show_doctor(report)
    raise Exit(1 if report.problems else 0)
