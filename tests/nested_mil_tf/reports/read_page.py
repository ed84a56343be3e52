"""Reads the words, tables, photos and charts of a page's HTML."""

import base64
import html
import io
import re

import numpy as np
from PIL import Image


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def element(page, name):
    return re.search(rf'<(\w+)[^>]* id="{name}"[^>]*>(.*?)</\1>', page, re.DOTALL)[2]


def text(page, name):
    return words(element(page, name))


def table(page, name):
    """The cells below the heading, folded rows included."""
    tables = re.findall(rf'<table class="{name}.*?</table>', page, re.DOTALL)
    rows = [row for found in tables for row in found.split("<tr")[2:]]
    return [[words(cell) for cell in re.split("<t[dh][^>]*>", row)[1:]] for row in rows]


def pictures(page):
    found = re.findall('src="data:image/jpeg;base64,([^"]*)"', page)
    return [np.array(Image.open(io.BytesIO(base64.b64decode(one))), int) for one in found]


def drawn(page, title, width=280, height=170):
    """A chart's last line and its dots, as shares of its axes."""
    chart = re.search(f'aria-label="{title}.*?</svg>', page, re.DOTALL)[0]
    line = re.findall(r"([\d.]+),([\d.]+) ", re.findall('points="([^"]*)"', chart)[-1])
    dots = re.findall(r'cx="([\d.]+)" cy="([\d.]+)"', chart)
    return [
        np.array(xy, float).reshape(-1, 2) / (width, -height) + np.array([0, 1])
        for xy in (line, dots)
    ]
