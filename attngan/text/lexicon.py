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

# How English ties a colour to a part, and one such phrase to the next.
LEADS = _listed(
    "this_is here_is there_is i_see you_can_see we_have draw show_me a_photo_of a_picture_of"
)
HAVING = _listed(
    "with has having that_has which_has showing shows featuring features displays sports where "
    "whose that_is with has"
)
DETERMINERS = _listed("the the the its its a his her their whose")
PREPOSITIONS = _listed(
    "on on in at for over all_over across along around under through throughout covering covers "
    "color_on coloring_on coloration_on feathers_on"
)
RELATIVES = _listed("that which")
COPULAS = _listed(
    "is is are are was being look looks appear appears seem seems seems_to_be appears_to_be "
    "should_be must_be will_be would_be can_be colored coloured painted is_colored is_painted "
    "is_covered_in in of"
)
ADVERBS = _listed("all mostly mainly very quite rather really entirely completely a")
CONJUNCTIONS = _listed(
    "and and and but yet while whereas although though plus and_also with as_well_as along_with "
    "together_with then"
)
LINKING_WORDS = tuple(
    dict.fromkeys(
        word
        for kind in (
            *(LEADS, HAVING, DETERMINERS, PREPOSITIONS),
            *(RELATIVES, COPULAS, ADVERBS, CONJUNCTIONS),
        )
        for phrase in kind
        for word in phrase.split()
    )
)

SCENES = {
    "flying": _listed("flying flight flies fly soaring soars gliding hovering"),
    "swimming": _listed("swimming swims swim floating floats"),
    "on a branch": _listed("branch branches twig perched"),
}
"""A phrase for each kind of scene, and the words that tell of it."""
SCENERY = _listed(
    "background backdrop sky clouds water sea ocean lake pond river snow sand beach ground grass "
    "field forest tree trees bush foliage leaf leaves branch branches twig flower flowers berries "
    "moss rock rocks fence post wall roof"
)

EVERYDAY_NAMES = {"seagull": "gull", "seagulls": "gull"}
"""Words that people use for a class, and its own name."""
