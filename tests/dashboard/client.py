"""Reads the dashboard's pages, with a browser or without."""

import json
import re
from contextlib import asynccontextmanager

import aiohttp
from playwright.async_api import expect
from yarl import URL

from tests.support.waiting import eventually

# What is wider than the space that it has.
OVERFLOW = """() => [document.documentElement, ...document.querySelectorAll(".scroll")]
  .filter((node) => node.scrollWidth > node.clientWidth + 1).map((node) => node.innerText.slice(0, 80))"""


def text_of(content):
    """All the text in a page's body, with a space between its parts."""
    return " ".join(
        filter(None, (child if isinstance(child, str) else text_of(child[2]) for child in content))
    )


def elements(content, tag):
    for child in content:
        if not isinstance(child, str):
            if child[0] == tag:
                yield child
            yield from elements(child[2], tag)


def table_rows(page):
    return [text_of(line[2]) for body in elements(page["body"], "tbody") for line in body[2]]


def actions(page):
    return {
        text_of(button[2]): json.loads(button[1]["data-action"])
        for button in elements(page["body"], "button")
    }


def row(tab, link):
    return tab.get_by_role("row").filter(has=tab.get_by_role("link", name=link, exact=True))


async def confirm(tab, button):
    await tab.get_by_role("main").get_by_role("button", name=button, exact=True).click()
    await tab.get_by_role("dialog").get_by_role("button", name=button).click()


async def review(tab, link, button, *shown):
    await tab.get_by_role("main").get_by_role("link", name=link, exact=True).first.click()
    for text in shown:
        await expect(tab.get_by_role("main")).to_contain_text(text)
    await confirm(tab, button)
    await expect(tab).not_to_have_url(re.compile("/review"))


class DashboardClient:
    """Talks to a dashboard as its page does."""

    def __init__(self, address):
        self.address = address
        self.origin, self.token = str(URL(address).origin()), URL(address).query["token"]
        self.headers = {"Authorization": f"Bearer {self.token}", "Origin": self.origin}

    @asynccontextmanager
    async def request(self, method, path, **options):
        async with (
            aiohttp.ClientSession(read_bufsize=1 << 22) as session,
            session.request(method, self.origin + path, **{"headers": self.headers} | options) as response,
        ):
            yield response

    def stream(self, at):
        return self.request("GET", "/api/page", params={"at": at})

    async def page(self, at):
        async with self.stream(at) as response:
            return json.loads(await response.content.readline())

    async def sees(self, at, *texts):
        async def check():
            page = await self.page(at)
            shown = text_of(page["body"])
            assert all(text in shown for text in texts), shown
            return page

        return await eventually(check)

    async def perform(self, action):
        async with self.request("POST", "/api/actions", json=action) as response:
            return response.status, await response.text()
