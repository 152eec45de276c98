"""Calls a URL twice with each of urllib3 and aiohttp, on a new connection every time."""

import asyncio
import sys

import aiohttp
import urllib3


async def with_aiohttp(url):
    async with aiohttp.ClientSession() as session, session.post(url, data=b"pay") as response:
        return await response.text()


for _ in range(2):
    print(urllib3.PoolManager().request("POST", sys.argv[1], body=b"pay").data.decode())
    print(asyncio.run(with_aiohttp(sys.argv[1])))
