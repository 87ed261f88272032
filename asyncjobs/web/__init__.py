"""Running jobs behind pages. The modes are written once; aiohttp and ASGI are thin adapters."""
