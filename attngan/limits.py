"""Input past these limits is refused."""

MAX_IMAGES = 100_000
"""In one call."""

MAX_FIGURE_IMAGES = 2500
"""In one grid, strip or map."""

MAX_SERVED_IMAGES, MAX_SERVED_CHARACTERS = 16, 500
"""In one request to `attngan serve`."""

MAX_SCORED_CAPTIONS = 20_000
"""In one `attngan score`."""

MAX_MATCH_ROWS = 16
"""The picture of `attngan score` or `search` shows this many of the best."""

MAX_SEED = 2**63 - 1
MAX_CAPTION_CHARACTERS = 5000
MAX_CAPTION_FILE_BYTES = 50_000_000
MAX_POSE_FILE_BYTES = 1_000_000
