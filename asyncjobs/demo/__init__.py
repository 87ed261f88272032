"""An example wiki, whose edits return at once while jobs bring its links up to date.

It uses only the public API. Read `tasks.py` first, then `app.py`. `reviewing.py` sends the
workflow its signals, and `live.py` watches jobs; the rest is an ordinary wiki.
"""

from .app import create_app
from .tasks import jobs

__all__ = ["create_app", "jobs"]
