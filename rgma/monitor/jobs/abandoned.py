"""Ends the runs that a forgotten node was following, which would otherwise be running for ever."""

from rgma.model.service import Context, Row
from rgma.monitor.jobs.ledger import run_of


async def end_runs_of(context: Context, node: str, until: int) -> None:
    async def open_rows(table: str) -> list[Row]:
        sql = f"""SELECT *, RgmaTimestamp AS seen FROM monitor.{table}
            WHERE ended IS NULL AND RgmaOriginalServer = $1 AND epoch_us(RgmaTimestamp) <= $2"""
        rows = await context.query(sql, [node, until], partial=True)
        # Just above the node's last version, so that any later one of its own wins if it does come back.
        return [row | {"RgmaTimestamp": row["seen"] + 1} for row in rows]

    jobs = [job | {"state": "lost", "ended": job["seen"]} for job in await open_rows("jobs")]
    ends = {run_of(job): job["ended"] for job in jobs}
    parts = [
        part | {"lost": True, "ended": ends.get(run_of(part), part["seen"])}
        for part in await open_rows("job_ids")
    ]
    await context.publish("monitor.job_ids", parts)
    await context.publish("monitor.jobs", jobs)
