"""Draws each contender's step time, relative to Weft's, as SVG."""

from html import escape

COLOURS = {
    "Weft": "#1f6fb5",
    "JAX": "#8a8f98",
    "PyTorch, compiled": "#d9822b",
    "PyTorch, eager": "#ecc398",
}
FONT = 'font-family="sans-serif" font-size="12" fill="#222"'
LEFT, WIDTH, BAR, LONGEST = 110, 440, 15, 4


def draw(results: dict[str, dict[str, float]]) -> str:
    def text(x: float, y: float, words: str) -> str:
        return f'<text x="{x:.0f}" y="{y + 11:.0f}">{escape(words)}</text>'

    parts = [text(8, 8, "Time of a training step, relative to Weft's")]
    y = 34
    for work, seconds in results.items():
        parts.append(text(8, y, work))
        for name in (name for name in COLOURS if name in seconds):
            ratio = seconds[name] / seconds["Weft"]
            length = WIDTH * min(ratio, LONGEST) / LONGEST
            size = f'width="{length:.0f}" height="{BAR - 2}"'
            parts.append(f'<rect x="{LEFT}" y="{y}" {size} fill="{COLOURS[name]}"/>')
            parts.append(text(LEFT + length + 6, y, f"{ratio:.2f} {name}"))
            y += BAR
        y += 10
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{y}" {FONT}>',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
