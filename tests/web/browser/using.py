"""What an operator does in a tab."""

from urllib.parse import quote

from playwright.async_api import expect

from tests.support.admin import TOKEN

LOGIN = f"#token={quote(TOKEN)}"
MARKUP = '<img src=x onerror="alert(1)"><b>bold</b>'


async def mail(to=None): ...


async def visit(page, admin, view=""):
    await page.goto(admin.url + LOGIN)
    await expect(page.get_by_role("button", name="Log out")).to_be_visible()
    if view:
        await page.goto(f"{admin.url}/#/{view}")


async def click(page, name):
    await page.get_by_role("button", name=name, exact=True).last.click()


async def follow(page, name):
    await page.get_by_role("link", name=name, exact=True).first.click()


async def is_told(page, message):
    await expect(page.get_by_role("status")).to_have_text(message)


async def come_back(page):
    """As on returning to the tab, which loads everything at once and not at its next turn."""
    await page.dispatch_event("body", "visibilitychange")
