"""The filters that `show`, `retry`, `cancel` and `purge` share."""

import json

from tests.support.cli import site as site


async def test_the_commands_share_the_filters_and_keep_secrets(site):
    @site.jobs.task(secret="card", name="charge", max_attempts=1)
    async def charge(order, card, name=""):
        raise ValueError(f"{card} was declined")

    first = await charge.using(group="eu").enqueue(4711, "4242-4242", "Müller")
    second = await charge.using(unique_key="k").enqueue(47110, "4242-4242")
    assert (await site.call("cancel", "--in-group", "eu")).out == "Cancelled 1 job.\n"
    await site.jobs.run()

    async def listed(*filters):
        result = await site.call("show", "--list", "--json", *filters)
        assert "4242-" not in result.out + result.err
        return json.loads(result.out)

    assert await listed("--where", "order=4711") == [(await site.jobs.get(first.id)).as_dict()]
    for filters, jobs in [
        (("--search", "MÜLLER", "--since", "24h"), [first]),
        (("--search", "declined"), [second]),
        (("--search", "4711", "--status", "failed"), [second]),
        (("--key", "k"), [second]),
        (("--until", "1h"), []),
        (("--metadata", "user=7"), []),
        (("--search", "4242"), []),
        (("--where", "card=4242-4242"), []),
    ]:
        assert [job["id"] for job in await listed(*filters)] == [job.id for job in jobs], filters
    table = await site.call("show", "--list", "--since", "1h")
    assert "[secret] was declined" in table.out
    assert "4242-" not in table.out
    counted = await site.call("show", "--search", "4711")
    assert (counted.out, "among 2 jobs found" in counted.err) == ("0\n", True)
    assert (await site.call("show", "--search", "4711", "--status", "failed")).out == "1\n"

    assert (await site.call("purge", "-y", "--where", "order")).refused("NAME=VALUE")
    assert (await site.call("purge", "-y", "--search", "")).refused("--search", "empty")
    assert (await site.call("retry", "--since", "last week")).refused("--since", "24h")
    assert (await site.call("retry", "--search", "declined")).out == "Queued 1 job again.\n"
    purged = await site.call("purge", "-y", "--where", "order=4711")
    assert (purged.err, purged.out) == ("This deletes 1 job: 1 cancelled.\n", "Deleted 1 job.\n")
    assert await site.jobs.list() == [second]
