"""The pages that a new wiki starts with: a field guide to plants that do not exist."""

from collections.abc import Iterator
from itertools import product

from .titles import Title
from .wiki import Wiki

MAIN_PAGE = Title.parse("Main page")

_KINDS = [
    "fern",
    "moss",
    "reed",
    "thistle",
    "willow",
    "clover",
    "lily",
    "sedge",
    "poppy",
    "vine",
    "orchid",
    "nettle",
]
_TRAITS = {
    "Amber": "holds a drop of golden resin at the tip of each leaf",
    "Bell": "rings faintly when the wind is in the west",
    "Candle": "glows for an hour after sunset",
    "Clock": "turns once round its stem each day",
    "Compass": "leans north, wherever it is planted",
    "Copper": "goes green only in old age",
    "Dozing": "folds up at noon and opens again at four",
    "Echo": "repeats the last bird that it heard",
    "Ember": "stays warm enough to melt the snow around it",
    "Feather": "moults in autumn",
    "Frost": "flowers only below freezing",
    "Glass": "is so clear that you can watch its sap rise",
    "Harp": "hums a different note on every stalk",
    "Honey": "is sweet from root to tip",
    "Ink": "stains the ground blue after rain",
    "Ladder": "puts out its shoots in even rungs",
    "Mirror": "takes the colour of its nearest neighbour",
    "Moon": "swells and shrinks over twenty-nine days",
    "Paper": "sheds sheets that are fit to write on",
    "Pepper": "makes passing deer sneeze",
    "Ribbon": "ties itself in bows before a storm",
    "Salt": "grows a white crust in dry weather",
    "Thunder": "bursts its pods with a bang",
    "Velvet": "keeps the mark of a finger for a week",
    "Wandering": "moves a few paces downhill every spring",
}
_HABITATS = {
    "Fog marsh": "Low, wet ground, where the mist seldom lifts before noon.",
    "Chalk cliffs": "White ledges above the sea, with thin soil and steady wind.",
    "Old orchard": "Rows of fruit trees that nobody has pruned for a century.",
    "High meadow": "Open grass above the last trees, under snow for half the year.",
    "River caves": "Dim hollows behind the falls, lit only by the water.",
    "Pine hollow": "A still, dark valley with a deep floor of needles.",
    "Shell beach": "A long bank of broken shells that shifts with every tide.",
}

_WELCOME = """\
This is a field guide to {plants} plants that do not exist. Pages are saved at once, and **jobs**
bring categories and "what links here" up to date behind them.

# Try it
* **Edit one page.** Add `[[Category:Favourites]]` to [[Amber fern]], and it soon shows up in \
[[:Category:Favourites|Favourites]].
* **Edit {plants} at once.** Add `[[Category:Rare]]` to [[Template:Plant]], then watch \
[[:Category:Rare|Rare]] fill.
* **Ask for approval.** This page is protected. Edit it, and a workflow waits for you to approve.
* **Pull the plug.** Kill the server while jobs are waiting and start it again. They carry on.
* **Feel the difference.** Start it with `--mode sync`, and each save waits for a job.

# Habitats
{habitats}

# Kinds
{kinds}"""


async def seed(wiki: Wiki) -> None:
    """Fill an empty wiki. It needs no jobs, so links and search work whatever the run rate."""
    async with wiki.write() as tables:
        if await tables.last_id():
            return
        pages = dict(_pages())
        for title, text in pages.items():
            await tables.store_page(Title.parse(title), text)
        for page in await tables.pages_after(0, len(pages)):
            await tables.store_links(page)
            await tables.store_words(page)
        await tables.store_sitemap()


def _pages() -> Iterator[tuple[str, str]]:
    plants = list(product(_TRAITS, _KINDS))
    habitats = list(_HABITATS)
    welcome = _WELCOME.format(
        plants=len(plants),
        habitats=" · ".join(f"[[:Category:{each}|{each}]]" for each in habitats),
        kinds=" · ".join(f"[[:Category:{_plural(each)}|{_plural(each)}]]" for each in _KINDS),
    )
    yield MAIN_PAGE.text, welcome
    yield (
        "Template:Plant",
        "> One of the [[:Category:Plants|plants]] of the guide. {{Advice}}\n\n[[Category:Plants]]",
    )
    yield "Template:Advice", "Look, sketch, and leave it growing."
    for habitat, description in _HABITATS.items():
        yield f"Category:{habitat}", description
    for number, (trait, kind) in enumerate(plants):
        habitat = habitats[number % len(habitats)]
        neighbour = " ".join(plants[(number + 5 * len(habitats)) % len(plants)])
        relative = " ".join(plants[(number + len(_KINDS)) % len(plants)])
        text = (
            f"The **{trait.lower()} {kind}** {_TRAITS[trait]}.\n\n"
            "{{Plant}}\n\n# Where to look\n"
            f"Try the [[:Category:{habitat}|{habitat.lower()}]], and keep an eye out for "
            f"[[{neighbour.lower()}]] on the way. "
            f"Its seedlings are easily mistaken for [[{relative.lower()}]].\n\n"
            f"[[Category:{_plural(kind)}]] [[Category:{habitat}]]"
        )
        yield f"{trait} {kind}", text


def _plural(kind: str) -> str:
    return {"moss": "mosses", "lily": "lilies", "poppy": "poppies"}.get(kind, f"{kind}s").title()
