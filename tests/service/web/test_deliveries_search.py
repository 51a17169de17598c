"""An owner looks for a CI job, and sees what became of it."""

from support.dashboard import BEARER, client_of


def test_a_job_is_found_by_its_name_commit_or_link(any_watch):
    watch, client = any_watch, client_of(any_watch.context, headers=BEARER)
    first = watch.repo.tip()
    failed = watch.fail(name="Models <b>(H100)</b>")
    watch.repo.push({"a": "1"})
    watch.repo.finish_job("", name="Lint", conclusion="success")
    watch.repo.finish_job("assert 1 == 2", name="Kernels")
    watch.settle()

    def found(**query):
        listed = client.get("/api/deliveries", params=query).json()["deliveries"]
        return [(each["job_name"].split()[0], each["decision"]) for each in listed]

    run = failed.job_url.partition("/job/")[0]
    for words in (
        "models h100",
        first[:7],
        first,
        failed.job_url,
        f"{failed.job_url}#step:4:9",
        run,
    ):
        assert found(q=words) == [("Models", "opened")], words
    assert found(q=watch.repo.tip()) == [("Kernels", "no_oom"), ("Lint", "not_used")]
    assert found(decision="no_oom") == [("Kernels", "no_oom")]
    assert found(q="https://ci.example/job/1") == []

    page = client.get("/deliveries", params={"q": first[:7]}).text
    assert f'href="{failed.job_url}" rel="noreferrer">Models &lt;b&gt;' in page
    assert "webhook never came" in client.get("/deliveries?q=absent").text


def test_a_logs_own_words_link_to_no_bug(watch):
    watch.fail()
    watch.repo.finish_job("RuntimeError: CUDA error: out of memory, as in bug 2")
    watch.settle()
    page = client_of(watch.context, headers=BEARER).get("/deliveries").text
    assert ('<a href="/bugs/1">bug 1</a>' in page, "as in bug 2" in page) == (True, True)
