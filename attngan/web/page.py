"""The Gradio page. Pictures travel inside it as data, so the server keeps and serves no file."""

from html import escape
from typing import Any

import gradio as gr
from PIL import Image

from attngan.attention_figure import lit_by, mean_attention, most_attended
from attngan.limits import MAX_SERVED_CHARACTERS
from attngan.text_to_image import Sample
from attngan.web.service import Service
from dgm_core.errors import InputError

EXAMPLES = (
    "this small bird has a red head, black wings and a white belly",
    "a yellow bird with a black crown and a short beak",
    "a blue bird with a white belly",
    "a small brown bird with a speckled breast",
)
COUNT = 4
CSS = """
.pictures { display: grid; grid-template-columns: repeat(4, 1fr); gap: 12px; align-items: end; }
.pictures figure { margin: 0; }
.pictures img { margin: 0; max-width: 100%; }
"""


def build_page(service: Service) -> gr.Blocks:
    def figure(picture: Image.Image, sample: Sample, note: str) -> str:
        source = f"data:image/png;base64,{service.png(picture, sample)}"
        return (
            f'<figure><img src="{source}" alt="{escape(sample.caption.text)}"><figcaption>'
            f'{escape(note)} · <a href="{source}" download="attngan-{sample.seed}.png">PNG</a>'
            "</figcaption></figure>"
        )

    def row(figures: list[str]) -> str:
        return f'<div class="pictures">{"".join(figures)}</div>'

    def draw(caption: str, seed: int | None, keep: bool) -> tuple[Any, ...]:
        try:
            result = service.generate(caption or "", COUNT, seed if keep else None, details=True)
        except InputError as error:
            return gr.skip(), gr.skip(), str(error), gr.skip(), gr.skip(), gr.skip(), gr.skip()
        samples, first = result.samples, result.samples[0]
        word = most_attended(mean_attention(first))[0] if first.attention else 0
        return (
            row([figure(sample.image, sample, f"seed {sample.seed}") for sample in samples]),
            result.seed,
            "\n".join(result.notes) or "It knows every word.",
            samples,
            gr.Radio([(text, index) for index, text in enumerate(first.caption.words)], value=word),
            attention(samples, word),
            row([figure(picture, first, f"{size} px") for size, picture in first.stages.items()]),
        )

    def attention(samples: list[Sample], word: int) -> str:
        attending = [sample for sample in samples if sample.attention]
        return row(
            [
                figure(lit_by(s.image, mean_attention(s)[word]), s, s.caption.words[word])
                for s in attending
            ]
        )

    with gr.Blocks(title="AttnGAN", analytics_enabled=False) as page:
        samples = gr.State([], time_to_live=3600)
        with gr.Row(equal_height=True):
            caption = gr.Textbox(
                EXAMPLES[0], label="Caption", max_lines=1, max_length=MAX_SERVED_CHARACTERS, scale=5
            )
            seed = gr.Number(0, label="Seed", precision=0, min_width=120)
            keep = gr.Checkbox(label="Keep the seed", min_width=160)
            button = gr.Button("Generate", variant="primary", min_width=120)
        with gr.Row(equal_height=True):
            examples = [gr.Button(text, size="sm") for text in EXAMPLES]
        images = gr.HTML(elem_id="images", padding=False)
        notes = gr.Textbox(label="What the model made of the caption", interactive=False)
        words = gr.Radio([], label="Where a word is attended to, averaged over the stages")
        maps = gr.HTML(elem_id="attention", padding=False)
        with gr.Accordion("The first image's stages"):
            stages = gr.HTML(elem_id="stages", padding=False)

        quiet: dict[str, Any] = {
            "api_visibility": "private",
            "show_progress": "hidden",
            "queue": False,
        }
        inputs, outputs = [caption, seed, keep], [images, seed, notes, samples, words, maps, stages]
        gr.on([button.click, caption.submit, page.load], draw, inputs, outputs, **quiet)
        for example in examples:
            example.click(str, example, caption, **quiet).then(draw, inputs, outputs, **quiet)
        seed.input(lambda: True, None, keep, **quiet)  # whoever types a seed means to use it
        words.input(attention, [samples, words], maps, **quiet)
    built: gr.Blocks = page
    return built
