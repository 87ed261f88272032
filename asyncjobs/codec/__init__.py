"""Arguments, results and checkpoints as JSON text: they come back equal, or are refused.

JSON's own types are stored as they are. Any other value is an object whose only key is a tag,
such as `{"$date": "2027-01-31"}` or `{"$class:Order": {"id": 7}}`.
"""

from .reader import decode_value
from .signature import Signature
from .writer import encode_value

__all__ = ["Signature", "decode_value", "encode_value"]
