import re
from urllib.parse import urljoin

from oomedic_service.web.evidence import LOG_TAIL_BYTES
from support import reports
from support.dashboard import add_bug, add_investigation
from support.stacks import WEBHOOK_SECRET


def test_a_runner_s_file_is_downloaded_or_sandboxed(context, client):
    content = bytes(range(256)) * 1000
    files = {"report.html": b"<script>1</script>", 'trials/01/a "b".svg': content}
    add_investigation(context, add_bug(context), reports.tuning(), files=files)

    for prefix in ("", "/api"):
        answer = client.get(f"{prefix}/investigations/1/evidence/trials/01/a%20%22b%22.svg")
        assert answer.content == content
        assert answer.headers["content-type"] == "application/octet-stream"
        assert answer.headers["content-disposition"] == 'attachment; filename="trials-01-a--b-.svg"'
        assert answer.headers["x-content-type-options"] == "nosniff"
    report = client.get("/investigations/1/report")
    assert report.content == files["report.html"]
    assert report.headers["content-security-policy"].startswith(
        "sandbox allow-downloads; default-src 'none'"
    )
    for path in ("1/evidence/..%2F..%2Foomedic.db", "2/evidence/report.html", "2/report"):
        assert client.get(f"/investigations/{path}").status_code == 404


def test_a_log_is_shown_plain_and_without_secrets(context, client):
    short = f"\x1b[31mred\x1b[0m\r\nkey {WEBHOOK_SECRET}\n".encode() + b"\xff"
    long = b"first line\n" + b"filler\n" * (LOG_TAIL_BYTES // 3) + b"last line\n"
    add_investigation(context, add_bug(context), files={"short.txt": short, "long.txt": long})

    page = client.get("/investigations/1/log/short.txt").text
    assert ">red\nkey " in page and WEBHOOK_SECRET not in page and "the last" not in page
    page = client.get("/investigations/1/log/long.txt").text
    assert "last line" in page and "first line" not in page and "the last 256.00 KiB" in page


def test_the_opened_report_s_links_lead_to_its_files(context, client):
    trials = [it.model_copy(update={"files": {"log": "log.txt"}}) for it in reports.leak().trials]
    logs = {f"{trial.folder}/log.txt": b"a log" for trial in trials}
    add_investigation(context, add_bug(context), reports.leak(trials=tuple(trials)), files=logs)
    here = "/investigations/1/report"
    links = re.findall(r'href="(?!https?:)([^"#]+)"', client.get(here).text)
    assert {"snapshot.pickle", "trials/01/log.txt"} <= set(links)
    assert {client.get(urljoin(here, link)).status_code for link in links} == {200}
