"""The few kinds of English word that get special treatment."""


def _listed(text: str) -> tuple[str, ...]:
    return tuple(entry.replace("_", " ") for entry in text.split())


BASIC_COLOURS = _listed("red yellow blue black white green orange brown grey purple pink")
OTHER_COLOURS = _listed(
    "amber aqua azure beige bronze burgundy charcoal chestnut cobalt copper coral cream crimson "
    "cyan emerald fuchsia gold golden gray indigo ivory lavender lemon lilac lime magenta maroon "
    "mauve mint mustard navy olive peach plum rose ruby rust salmon sapphire scarlet silver tan "
    "teal turquoise violet"
)
SHADES = _listed(
    "navy_blue sky_blue royal_blue light_blue dark_blue bright_blue pale_blue emerald_green "
    "lime_green olive_green light_green dark_green bright_green light_brown dark_brown "
    "reddish_brown light_grey dark_grey pale_yellow bright_yellow bright_red dark_red "
    "bright_orange hot_pink light_pink dark_purple"
)
COLOUR_WORDS = frozenset(
    BASIC_COLOURS
    + OTHER_COLOURS
    + _listed(
        "reddish yellowish bluish blueish blackish whitish greenish orangish brownish greyish "
        "grayish pinkish purplish rusty creamy taupe buff"
    )
)
SHADE_WORDS = frozenset(
    _listed("light dark bright pale deep vivid vibrant dull darker lighter jet hot royal sky")
)

FUNCTION_WORDS = frozenset(
    _listed(
        "a an the this that these those its it his her their my your some any one two and or but "
        "with without of on in at to from by for as into is are was be has have had s very "
        "which while there i me we you please draw show make give photo picture image"
    )
)
"""They say nothing about what to draw."""

SCENES = {
    "flying": _listed("flying flight flies fly soaring soars gliding hovering"),
    "swimming": _listed("swimming swims swim floating floats"),
    "on a branch": _listed("branch branches twig perched"),
}
"""A phrase for each kind of scene, and the words that tell of it."""
