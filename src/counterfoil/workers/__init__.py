"""Workers, their queue and heartbeat, periodic chores, and cron schedules.

The journal is the truth and DBOS is the queue. What is due is read off `runs.due_at`, and the queue holds nothing but
run ids, so it can be lost or hold a run twice without harm: only the run's lease lets anyone drive it. A wait ends
the workflow, so a waiting run holds no slot. A run in flight is a coroutine on the engine's loop, and its workflow
another on DBOS's, so neither holds a thread. Only `queue.py` imports DBOS, and only a worker imports it.

A process can hold one worker. To run it beside other work, as a server does:

    from counterfoil.workers.worker import working

    with working(services.runtime, services.chores):  # Returns once it takes runs. Call it where no loop is running.
        ...  # Leaving the block finishes or hands back its runs.

`working` touches neither signals nor logging. `logs.as_json()` gives a process the worker's log format. Periodic work
is listed in app/chores.py.
"""
