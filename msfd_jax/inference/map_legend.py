"""A map's class names and colours, and the sidecar files that show them in a GIS."""

import colorsys
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np

# Distinct colours, each offered first to a class whose name cartographers would give that colour.
_PALETTE = {
    "#1f63c6": "water|sea|ocean|lake|水体|水域|海洋|湖",
    "#1b6e2d": "forest|tree|wood|林",
    "#f2d349": "agri|crop|farm|arable|field|农|耕|田",
    "#d7301f": "residential|urban|built|building|town|city|village|hous|居民|住宅|建筑|建设",
    "#8e44ad": "industr|工业",
    "#4fc3e8": "river|stream|canal|河",
    "#a4d65e": "grass|meadow|pasture|草",
    "#5a5a5a": "road|highway|freeway|overpass|路|立交",
    "#c49a6c": "bare|idle|soil|desert|裸|荒|闲置",
    "#f58fc2": "commerc|residential|商业",
    "#14998f": "wetland|pond|marsh|swamp|湿地|塘",
    "#f28a1e": "crop|orchard|vine|residential",
    "#4cb050": r"park\b|golf|herb|公园",
    "#1a237e": "harbou?r|port|港",
    "#808000": "shrub|scrub|chaparral",
    "#ffe3b8": "beach|sand",
    "#7b1030": "building",
    "#aaf0d8": "snow|ice",
    "#b5b5b5": "parking|runway",
    "#c7b3f5": "air",
    "#6d4122": "rock|mine|quarry",
    "#e020d0": "construction",
}


class Legend:
    """The name, colour and pixel value of each class."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.dtype = "uint8" if len(names) <= 255 else "uint16"
        self.nodata = int(np.iinfo(self.dtype).max)
        free, chosen = dict(_PALETTE), {}
        for name in names:
            words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower()
            fitting = (c for c, stems in free.items() if re.search(rf"\b({stems})|({stems})\b", words))
            if colour := next(fitting, None):
                chosen[name] = colour
                del free[colour]
        # Other classes take the last colours first, so that they do not pass for water or forest.
        spare = itertools.chain(reversed(free), map(_spread_colour, itertools.count()))
        self.colours = [chosen.get(name) or next(spare) for name in names]
        self.rgb = [tuple(bytes.fromhex(colour[1:])) for colour in self.colours]

    def write_categories(self, path: Path) -> None:
        """GDAL's `.aux.xml`, since TIFF has no place for category names."""
        root = Element("PAMDataset")
        categories = SubElement(SubElement(root, "PAMRasterBand", band="1"), "CategoryNames")
        for name in self.names:
            SubElement(categories, "Category").text = name
        ElementTree(root).write(path, encoding="utf-8")

    def write_style(self, path: Path) -> None:
        """QGIS's `.qml`. Without it, QGIS draws a file of two bands as red and green."""
        root = Element("qgis", version="3.0")
        renderer = SubElement(SubElement(root, "pipe"), "rasterrenderer", type="paletted", band="1")
        palette = SubElement(renderer, "colorPalette")
        for value, (name, colour) in enumerate(zip(self.names, self.colours, strict=True)):
            SubElement(palette, "paletteEntry", value=str(value), color=colour, alpha="255", label=name)
        ElementTree(root).write(path, encoding="utf-8")


def _spread_colour(index: int) -> str:
    """Steps round the hue circle by the golden ratio, which never returns to a colour."""
    rgb = colorsys.hsv_to_rgb(index * 0.618034 % 1, (0.45, 0.9)[index % 2], (0.95, 0.75, 0.55)[index % 3])
    return "#" + bytes(round(255 * value) for value in rgb).hex()
