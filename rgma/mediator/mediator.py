"""Plans for one schema, kept by their text."""

from dataclasses import dataclass

from rgma.catalog.schema import Schema
from rgma.mediator.plan import Mode, Plan
from rgma.mediator.planner import plan_query
from rgma.mediator.simple import SimpleSelect, simple_select

_MOST_PLANS = 1024
_LONGEST_KEPT = 16_384


@dataclass(frozen=True)
class Route:
    plan: Plan
    direct: SimpleSelect | None  # If the latest view can answer by itself.


class Mediator:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._routes: dict[str, Route] = {}

    def known(self, sql: str) -> Route | None:
        return self._routes.get(sql)

    def route(self, sql: str) -> Route:
        """Takes a millisecond or more, so call it on a worker thread."""
        plan, direct = plan_query(sql, self.schema), None
        if len(plan.reads) == 1 and [source.mode for source in plan.sources] == [Mode.LATEST]:
            direct = simple_select(sql, plan.sources[0].table)
        route = Route(plan, direct if direct and direct.projection else None)
        if len(sql) <= _LONGEST_KEPT:
            if len(self._routes) >= _MOST_PLANS:
                self._routes = {}
            self._routes[sql] = route
        return route
