"""The names of a user id."""

import asyncio
from typing import NamedTuple

from rgma.model.caller import local_name


class Account(NamedTuple):
    owner: str
    user_name: str


async def account_of(uid: int) -> Account:
    name = await asyncio.to_thread(local_name, uid)
    return Account(name, name.removeprefix("unix:"))
