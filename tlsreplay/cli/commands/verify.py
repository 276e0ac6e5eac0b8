import os

import click

from tlsreplay.cli.options import Reading, exit_code, reading_options
from tlsreplay.formats.store import write_output


@click.command("verify")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--allow-partial", is_flag=True, help="Exit 0 if something could not be checked.")
@click.option("--require-completed", is_flag=True, help="Fail a handshake that did not complete.")
@click.option(
    "--strict", is_flag=True, help="Fail on every broken rule, also those that are notes."
)
@click.option("--ignore", multiple=True, metavar="RULE", help="Make this rule a note.")
@click.option("--trust", metavar="CA.pem", help="Check each certificate's chain, name and dates.")
@click.option(
    "--at", metavar="TIME", help="The time for --trust, such as 2030-01-31.  [default: now]"
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each file.")
@click.option("--junit", metavar="FILE", help="Also write a JUnit XML report.")
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="Processes to use.")
@click.option("--verbose", "-v", is_flag=True, help="Print notes, even for many files.")
@reading_options
def command(
    paths: tuple[str, ...],
    allow_partial: bool,
    require_completed: bool,
    strict: bool,
    ignore: tuple[str, ...],
    trust: str | None,
    at: str | None,
    as_json: bool,
    junit: str | None,
    jobs: int | None,
    verbose: bool,
    reading: Reading,
) -> int:
    """Check every MAC, signature, Finished and rule.

    Each PATH is a transcript, a folder of them, or - for standard input. The key log NAME.keylog
    beside a file is read automatically. In a folder, a file has to get the verdict that its
    manifest.toml or index.jsonl expects.

    \b
      tlsreplay verify testdata/
      tlsreplay verify flow.txt --keylog sslkeys.log --strict
    """
    from tlsreplay.analysis.batch import Batch
    from tlsreplay.analysis.expected import judge
    from tlsreplay.analysis.policy import make_policy
    from tlsreplay.cli.expectations import expectations
    from tlsreplay.report import ci, judgements, verdicts

    if junit:
        reading.check_output("--junit", junit)
    policy, found = make_policy(strict, ignore, trust, at), reading.find(paths)
    expected, batch = expectations(paths, found.paths), Batch(reading.keyring(), policy)
    verified = batch.verify(found.paths, jobs)
    judged = [judge(batch, report, expected.get(report.path or "")) for report in verified]
    reports, counted = [each.report for each in judged], [each.counted for each in judged]
    unmet = [
        report for report in reports if require_completed and verdicts.did_not_complete(report)
    ]
    if as_json:
        lines = list(map(judgements.json_line, judged))
    else:
        lines = [judgements.text(each, verbose or len(reports) == 1) for each in judged]
        lines.append(judgements.summary(judged, found.skipped))
    click.echo("\n".join(lines), err=junit == "-")
    for report in unmet:
        click.echo(verdicts.unmet_line(report), err=True)
    if os.environ.get("GITHUB_ACTIONS") == "true":
        for line in ci.annotations(counted, require_completed):
            click.echo(line, err=as_json or junit == "-")
    if junit:
        write_output(junit, [ci.junit_report(counted, allow_partial, require_completed)])
    return 1 if unmet else exit_code((report.status for report in counted), allow_partial)
