"""A real run, watched while its workers die: `status` and every page must say the same."""

import signal
from collections import Counter

import pytest

import nlitune
from tests.dashboard.serving import REPORT, api, serving, states_in
from tests.processes import Command, wait_until
from tests.report.browser import offline_page
from tests.toy import STUDY

WATCHED = f"{STUDY}.e20"


@pytest.mark.browser
def test_all_pages_agree_through_kills_and_restarts(
    project, storage, chromium, nlitune_cli, tmp_path
):
    nlitune.optimize(STUDY, tag="earlier", trials=1, max_epochs=1)  # so that there is a report
    (brake := tmp_path / "brake").touch()
    started = []

    def start(lease):
        options = ("--lease-seconds", lease, "--checkpoint-seconds", 1)
        started.append(Command("optimize", "--study", WATCHED, *options, TOY_BRAKE=str(brake)))
        return started[-1]

    def trial_states():
        return Counter(trial["state"] for trial in api(server, "studies/2")["trials"])

    def all_say(state, trials):
        """The open page gets there by itself, and then everything else is asked."""
        card = page.locator(f'[data-study="{WATCHED}"][data-state="{state}"]')
        card.wait_for()
        for path in ("/nlitune", "/nlitune/studies/2", "/dashboard/studies/2", REPORT):
            assert states_in(server, path).get(WATCHED, "done") == state, path
        printed = nlitune_cli("status", "--study", WATCHED).out
        assert state in printed.splitlines()[2].split()
        # optuna-dashboard keeps a study's trials for two seconds.
        wait_until(lambda: trial_states() == {trials: 9})
        for text in (page.locator("main").inner_text(), printed):
            is_halted = state in ("stalled", "stopped")
            assert (f"nlitune optimize --study {WATCHED}" in text) == is_halted
            assert not (is_halted and "left if" in text.replace(",", ""))
        return card

    with serving() as server, offline_page(chromium) as page:
        page.goto(f"{server.url}/nlitune")
        try:
            worker = start(lease=3600)
            card = all_say("running", "Running")
            card.locator("polyline.won").wait_for(state="attached")
            assert float(card.get_by_role("progressbar").get_attribute("aria-valuenow")) > 0
            assert f"cpu, process {worker.process.pid}" in page.locator(".workers").inner_text()

            worker.send(signal.SIGKILL)
            all_say("stalled", "Waiting")  # an hour before its lease ends

            # A frozen worker looks like one that died on another machine.
            worker = start(lease=6)
            page.locator('[data-state="running"]').wait_for()
            worker.pause(storage)
            assert "lease ran out" in all_say("stalled", "Waiting").inner_text()
            worker.send(signal.SIGKILL)

            worker = start(lease=3600)
            all_say("running", "Running")
            worker.send(signal.SIGTERM)
            worker.wait()
            all_say("stopped", "Waiting")
        finally:
            for each in started:
                each.process.kill()

        nlitune.optimize(WATCHED)
        all_say("done", "Complete")
