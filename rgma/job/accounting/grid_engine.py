"""Grid Engine's accounting file: a line for each job, and one for each task that `qrsh -inherit` started."""

from collections.abc import Iterable, Iterator

from rgma.job.accounting.records import NEVER, Fields, Record, amount, bad_line, epoch, local_owner

_FEWEST_FIELDS = 43
_POSITIONS = {
    "qname": 0,
    "hostname": 1,
    "owner": 3,
    "job_name": 4,
    "job_number": 5,
    "account": 6,
    "submission_time": 8,
    "start_time": 9,
    "end_time": 10,
    "failed": 11,
    "exit_status": 12,
    "ru_wallclock": 13,
    "ru_maxrss": 16,
    "slots": 34,
    "task_number": 35,
    "cpu": 36,
}
_BLANKS = frozenset({"", "NONE", "UNKNOWN"})
_ENDED_BY_SIGNAL = (37, 100)  # Values of `failed`: at a limit, and otherwise.


def is_record(line: str) -> bool:
    return line.count(":") >= _FEWEST_FIELDS - 1 and line.split(":")[_POSITIONS["job_number"]].isdecimal()


def read(lines: Iterable[tuple[int, str]]) -> Iterator[Record]:
    for number, line in lines:
        values = line.split(":")
        if len(values) < _FEWEST_FIELDS:
            raise bad_line(
                number, f"it has {len(values)} fields, and Grid Engine writes {_FEWEST_FIELDS} or more"
            )
        # The category before it is the job's options, in which Grid Engine 8.1 leaves colons as they are.
        task = values[41 + _colons_in_category(values)]
        named = {name: values[position] for name, position in _POSITIONS.items()}
        yield _record(Fields(number, named | {"pe_taskid": task}, _BLANKS))


def _colons_in_category(values: list[str]) -> int:
    """It is followed by iow, which always has a decimal point."""
    for extra, value in enumerate(values[40:-2]):
        whole, point, fraction = value.partition(".")
        if whole.isdecimal() and point and fraction.isdecimal():
            return extra
    return 0


def _record(fields: Fields) -> Record:
    job, index, step = fields.get("job_number", int), fields.get("task_number", int), fields.text("pe_taskid")
    submitted, started = fields.get("submission_time", epoch), fields.get("start_time", epoch)
    if job is None:
        raise bad_line(fields.line, "it has no job_number")
    id = f"{job}.{index}" if index and index > 0 else str(job)
    failed, code, peak = (
        fields.get("failed", int),
        fields.get("exit_status", int),
        fields.get("ru_maxrss", amount),
    )
    return Record(
        gid=f"sge:{id}",
        run=started or submitted or NEVER,
        step=step or "",
        system="sge",
        batch_id=id,
        owner=local_owner(fields.text("owner")),
        name=fields.text("job_name"),
        account=fields.text("account"),
        queue=fields.text("qname"),
        hosts=fields.text("hostname"),
        state="killed" if failed in _ENDED_BY_SIGNAL else "failed" if failed or code else "done",
        exit_code=code if started else None,
        submitted=submitted,
        started=started,
        ended=fields.get("end_time", epoch),
        wall_seconds=None if step else fields.get("ru_wallclock", amount),
        cpu_seconds=fields.get("cpu", amount),
        peak_memory_bytes=None if peak is None else round(peak * 1024),
        granted_cores=None if step else fields.get("slots", int),  # Each task's line repeats the job's.
        granted_memory_bytes=None,
    )
