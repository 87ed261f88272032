"""An app for 1.0.0 and for this release. As a script, it runs jobs for each line it reads."""

import asyncio
import sys

import asyncjobs

STEPS = ("first", "second", "third", "fourth", "fifth")


def make_queue(database):
    jobs = asyncjobs.JobQueue(database)

    @jobs.task
    async def sync(what):
        job = asyncjobs.current_job()
        if what == "snooze" and job.checkpoint is None:
            await job.save_checkpoint("begun")
            raise asyncjobs.Snooze(3600)
        if what == "ask":
            print("asking", flush=True)
            await asyncio.to_thread(sys.stdin.readline)

    jobs.sequence("nightly", [jobs.task(name=name)(lambda: None) for name in STEPS])
    return jobs


async def main(database):
    async with make_queue(database) as jobs:
        print("open", flush=True)
        while tasks := (await asyncio.to_thread(sys.stdin.readline)).split():
            await jobs.run(tasks=tasks)
            print("ran", flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
