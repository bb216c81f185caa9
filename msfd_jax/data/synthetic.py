"""Generated aerial scenes, so that the demo needs no download.

Every class stands on the same range of soils, under the same range of light, among the same stray trees and
houses, so a network must learn shapes. Some scenes straddle two land uses, as real chips do.
"""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image, ImageDraw

from msfd_jax import files

SIZE = 64
SCENES_PER_CLASS = 100
_CANVAS = 184  # Twice SIZE, for smooth edges, with room to turn by any angle.
_MIXED_SHARE = 0.2

_LAND = np.array([(96, 122, 70), (128, 140, 84), (164, 152, 108), (134, 112, 86), (72, 100, 66)])
_LEAVES = np.array([(48, 84, 48), (70, 104, 54), (98, 116, 58), (112, 104, 62)])
_WATER = np.array([(44, 82, 104), (58, 104, 108), (78, 108, 96), (112, 116, 96)])
_PAVING = np.array([(92, 94, 98), (124, 124, 122), (150, 144, 132)])
_TILES = np.array([(172, 96, 72), (146, 92, 76), (110, 108, 114), (196, 186, 172)])
_METAL = np.array([(214, 216, 216), (170, 178, 186), (98, 130, 168), (150, 126, 112)])
_SHADOW = (16, 22, 28, 130)

type Colour = tuple[int, ...]


def demo_folder() -> Path:
    """A folder of class folders of generated scenes, the same on every call. It is written once."""
    folder = files.cache_folder() / "demo-scenes"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if len(list(folder.glob("*/*.png"))) != len(CLASSES) * SCENES_PER_CLASS:
            with files.staged(folder) as draft:
                for name in CLASSES:
                    (draft / name).mkdir(parents=True)
                    for number in range(SCENES_PER_CLASS):
                        draw_scene(name, number).save(draft / name / f"{number:03}.png", compress_level=1)
    return folder


def draw_scene(name: str, number: int) -> Image.Image:
    """Scene `number` of the class `name`, as an RGB image of SIZE × SIZE pixels."""
    random = np.random.default_rng([list(CLASSES).index(name), number])
    image = _Plot(random).paint(name)
    if random.random() < _MIXED_SHARE:
        neighbour = _Plot(random).paint(random.choice([other for other in CLASSES if other != name]))
        image.paste(neighbour, (int(_CANVAS * random.uniform(0.5, 0.66)), 0))
    margin = (_CANVAS - 2 * SIZE) // 2
    image = image.rotate(random.uniform(0, 360)).crop((margin, margin, _CANVAS - margin, _CANVAS - margin))

    pixels = np.asarray(image.reduce(2), np.float32)
    mottling = 1 + 0.05 * _noise(random, 5, SIZE) + 0.03 * _noise(random, 24, SIZE)
    pixels = pixels * mottling[..., None] * random.uniform(0.85, 1.2) * random.uniform(0.95, 1.05, 3)
    haze = random.uniform(0, 0.15)
    pixels = (1 - haze) * pixels + haze * np.array([170, 182, 196]) + random.normal(0, 2, (SIZE, SIZE, 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def draw_landscape(side: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A square of parcels around a river: its RGB pixels, and each one's index into `CLASSES`."""
    from scipy.spatial import KDTree

    random, names, pitch = np.random.default_rng(seed), list(CLASSES), _CANVAS * 3 // 5
    grid = np.mgrid[0 : side + pitch : pitch, 0 : side + pitch : pitch].reshape(2, -1).T
    centres = grid + random.integers(-pitch // 4, pitch // 4, grid.shape)
    places = np.indices((side, side)).transpose(1, 2, 0)
    parcels = KDTree(centres).query(places)[1]
    uses = np.array([names.index(name) for name in ("forest", "fields", "housing", "industry")])
    density = _noise(random, 5, side)[tuple(centres.clip(0, side - 1).T)]
    chosen = uses[np.digitize(density, np.quantile(density, (0.3, 0.6, 0.82)))]
    plots = np.stack([np.asarray(_Plot(random).paint(names[index])) for index in chosen])
    rows, columns = (places - centres[parcels] + _CANVAS // 2).clip(0, _CANVAS - 1).transpose(2, 0, 1)
    pixels, classes = plots[parcels, rows, columns].astype(np.float32), chosen[parcels]

    course = side * (0.3 + 0.4 * places[..., 1] / side + 0.1 * np.sin(8 * places[..., 1] / side))
    depth = side / 18 * (1 + 0.25 * _noise(random, 9, side)) - np.abs(places[..., 0] - course)
    pixels[depth > -4] = _LAND[2]
    pixels[depth > 0] = _WATER[0] * (1 + 0.4 * np.exp(-depth[depth > 0, None] / 12))
    classes[depth > 0] = names.index("water")
    mottling = 1 + 0.04 * _noise(random, side // 30, side) + random.normal(0, 0.02, (side, side))
    return (pixels * mottling[..., None]).clip(0, 255).astype(np.uint8), classes


def _noise(random: np.random.Generator, cells: int, size: int) -> np.ndarray:
    """Smooth noise of about unit deviation, with `cells` bumps along each side."""
    coarse = Image.fromarray(random.standard_normal((cells, cells), np.float32))
    return np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC))


def _lit(colour: Colour, light: float) -> Colour:
    return tuple(min(255, int(value * light)) for value in colour)


class _Plot:
    """A square of ground, and the things that can stand on it."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random, self.uniform = random, random.uniform
        self.soil, self.leaves = self.mix(_LAND), self.mix(_LEAVES)
        self.image = Image.new("RGB", (_CANVAS, _CANVAS), self.soil)
        self.draw = ImageDraw.Draw(self.image, "RGBA")

    def paint(self, name: str) -> Image.Image:
        self.scatter(self.tree, self.random.integers(14))
        self.scatter(self.house, self.random.integers(3))
        CLASSES[name](self)
        return self.image

    def mix(self, palette: np.ndarray) -> Colour:
        first, second = palette[self.random.integers(len(palette), size=2)]
        return tuple((first + self.uniform(0, 0.5) * (second - first)).astype(int).tolist())

    def scatter(self, thing: Callable[[float, float], None], count: int | np.integer) -> None:
        for x, y in self.uniform(0, _CANVAS, (count, 2)).tolist():
            thing(x, y)

    def strips(self, narrowest: float, widest: float) -> list[tuple[float, float]]:
        """Cuts the canvas into strips of random width, as (start, end)."""
        widths = self.uniform(narrowest, widest, int(_CANVAS / narrowest) + 3)
        edges = (np.cumsum(widths) - widths[0] - self.uniform(0, widest)).tolist()
        return [(start, end) for start, end in itertools.pairwise(edges) if start < _CANVAS]

    def course(self, bend: float, stray: float) -> np.ndarray:
        """Points of a winding line across the canvas, which passes within `stray` of its middle."""
        along = np.linspace(-20, _CANVAS + 20, 40)
        across = bend * np.sin(along / self.uniform(22, 60) + self.uniform(0, 7))
        return np.stack([along, across + _CANVAS / 2 + self.uniform(-stray, stray)], axis=1)

    def ribbon(self, points: np.ndarray, width: float, colour: Colour) -> None:
        step = np.gradient(points, axis=0)
        side = step[:, ::-1] * (-1, 1) / np.hypot(*step.T)[:, None] * width / 2
        self.draw.polygon(np.concatenate([points + side, (points - side)[::-1]]).ravel().tolist(), colour)

    def block(self, x: float, y: float, width: float, depth: float, colour: Colour, height: float) -> None:
        self.draw.rectangle((x + height, y + height, x + width + height, y + depth + height), _SHADOW)
        self.draw.rectangle((x, y, x + width, y + depth), colour)

    def tree(self, x: float, y: float) -> None:
        radius, colour = self.uniform(3, 6.5), _lit(self.leaves, self.uniform(0.75, 1.15))
        self.draw.circle((x + 2, y + 2), radius, _SHADOW)
        self.draw.circle((x, y), radius, colour)
        self.draw.circle((x - 1, y - 1), radius / 2, _lit(colour, 1.2))

    def house(self, x: float, y: float) -> None:
        width, depth, colour = self.uniform(9, 14), self.uniform(8, 12), self.mix(_TILES)
        self.block(x, y, width, depth, _lit(colour, 0.85), height=2)
        self.draw.rectangle((x, y, x + width, y + depth / 2), _lit(colour, 1.15))


def _fields(plot: _Plot) -> None:
    for left, right in plot.strips(28, 70):
        for top, bottom in plot.strips(40, 110):
            crop = _lit(plot.mix(_LAND), plot.uniform(0.85, 1.15))
            plot.draw.rectangle((left, top, right, bottom), crop, outline=_lit(plot.soil, 0.8), width=2)
            furrow = _lit(crop, plot.uniform(0.82, 1))
            for x in np.arange(left + 4, right - 2, plot.uniform(5, 8)).tolist():
                plot.draw.line((x, top + 2, x, bottom - 2), furrow, width=2)
    plot.scatter(plot.tree, plot.random.integers(8))


def _forest(plot: _Plot) -> None:
    plot.draw.rectangle((0, 0, _CANVAS, _CANVAS), (*_lit(plot.leaves, 0.7), int(plot.uniform(40, 220))))
    density = _noise(plot.random, 4, _CANVAS)
    for x, y in plot.random.integers(_CANVAS, size=(plot.random.integers(250, 600), 2)).tolist():
        if density[y, x] > -1:
            plot.tree(x, y)


def _housing(plot: _Plot) -> None:
    paving, spacing, built = plot.mix(_PAVING), plot.uniform(16, 22), plot.uniform(0.6, 1)
    plot.scatter(plot.tree, plot.random.integers(10, 70))
    for top, _ in plot.strips(46, 60):
        plot.draw.rectangle((0, top - 3, _CANVAS, top + 3), paving)
        for x in np.arange(0, _CANVAS, spacing).tolist():
            for setback in (7, -19):
                if plot.random.random() < built:
                    plot.house(x, top + setback + plot.uniform(-1, 1))
    street = plot.uniform(0, _CANVAS)
    plot.draw.rectangle((street, 0, street + 6, _CANVAS), paving)


def _industry(plot: _Plot) -> None:
    plot.draw.rectangle((0, 0, _CANVAS, _CANVAS), (*plot.mix(_PAVING), int(plot.uniform(90, 255))))
    for top, bottom in plot.strips(38, 60):
        for left, right in plot.strips(42, 85):
            x, y, width, depth = left + 5, top + 5, right - left - 13, bottom - top - 14
            roof, use = plot.mix(_METAL), plot.random.random()
            if use < 0.7:
                plot.block(x, y, width, depth, roof, height=4)
                for rib in np.arange(x + 5, x + width - 3, plot.uniform(7, 14)).tolist():
                    plot.draw.line((rib, y + 3, rib, y + depth - 3), _lit(roof, 0.85), width=2)
            elif use < 0.85:
                for tank in np.arange(x + 10, x + width, 24).tolist():
                    plot.draw.circle((tank + 4, y + 16), 10, _SHADOW)
                    plot.draw.circle((tank, y + 12), 10, roof, outline=_lit(roof, 0.8))
            else:
                for lorry in np.arange(x, x + width, 8).tolist():
                    plot.block(lorry, y + plot.uniform(0, 4), 4, 14, plot.mix(_METAL), height=1)


def _roads(plot: _Plot) -> None:
    asphalt = _lit(plot.mix(_PAVING), 0.8)
    for crossing in range(plot.random.integers(1, 3)):
        points, width = plot.course(bend=plot.uniform(0, 9), stray=24), plot.uniform(16, 30)
        points = points[:, ::-1] if crossing else points
        plot.ribbon(points + 2, width + 5, _SHADOW)
        plot.ribbon(points, width + 4, (206, 204, 194))
        plot.ribbon(points, width, asphalt)
        for dash in points.reshape(-1, 4):
            plot.draw.line(dash.tolist(), (232, 230, 216), width=2)
        for x, y in plot.random.choice(points, plot.random.integers(2, 10)).tolist():
            lane = width / 4 * plot.random.choice((-1, 1)) - 1
            car = (x + lane, y, 3, 6) if crossing else (x, y + lane, 6, 3)
            plot.block(*car, plot.mix(np.concatenate([_METAL, _TILES])), height=1)


def _water(plot: _Plot) -> None:
    water, bank = plot.mix(_WATER), _lit(plot.mix(_LAND), 1.2)
    plot.scatter(plot.tree, plot.random.integers(60))
    if plot.random.random() < 0.5:  # A river,
        distance = np.abs(np.arange(_CANVAS)[:, None] - np.interp(range(_CANVAS), *plot.course(16, 20).T))
        depth = plot.uniform(15, 36) - distance
    else:  # or a lake.
        distance = np.hypot(*(np.mgrid[:_CANVAS, :_CANVAS] - plot.uniform(55, 130, (2, 1, 1))))
        depth = plot.uniform(48, 85) - distance
    depth += 5 * _noise(plot.random, 7, _CANVAS)
    for colour, start, ramp in ((bank, -4, 2), (_lit(water, 1.25), 0, 1), (water, 1, 12)):
        mask = (255 * ((depth - start) / ramp).clip(0, 1)).astype(np.uint8)
        plot.image.paste(colour, Image.fromarray(mask))


CLASSES: dict[str, Callable[[_Plot], None]] = {
    "fields": _fields,
    "forest": _forest,
    "housing": _housing,
    "industry": _industry,
    "roads": _roads,
    "water": _water,
}
