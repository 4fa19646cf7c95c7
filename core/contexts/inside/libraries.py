"""What a Python context does for Matplotlib, Pillow and IPython. The kernel loads this once a cell uses one of them."""

import base64
import datetime
import functools
import io
import os
import re
import sys
from typing import Any, Dict, List, Optional

kernel: Any = sys.modules["__kernel__"]
# A chart with more is left out, since the core takes only so many values in one format.
MOST_POINTS = 25000
MEDIA_TYPES = {
    **{f"text/{name}": name for name in ("html", "markdown", "latex")},
    **{f"image/{name}": name for name in ("png", "jpeg")},
    **{f"application/{name}": name for name in ("pdf", "json", "javascript")},
    "text/plain": "text",
    "image/svg+xml": "svg",
}
last_figure: Any = None
has_jupyter = False

Chart = Dict[str, Any]


def kind_of(artist: Any) -> str:
    return type(artist).__name__


def label_of(artist: Any, unnamed: str) -> str:
    """Matplotlib numbers those that were given none."""
    return re.sub(r"^_(child|container|line|collection)", unnamed + " ", str(artist.get_label()))


def axis_title(axis: Any, name: str) -> Chart:
    """The unit is in brackets, as in "Time (s)"."""
    label = axis.get_label_text() or None
    unit = re.search(r"\s\((.*?)\)|\[(.*?)\]", label or "")
    return {f"{name}_label": label, f"{name}_unit": unit and (unit[1] or unit[2])}


def scale_of(axis: Any) -> str:
    converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
    if "Date" in kind_of(converter):
        return "datetime"
    if "Category" in kind_of(converter):
        return "categorical"
    return str(axis.get_scale())


def as_time(days: float) -> str:
    return str(sys.modules["matplotlib.dates"].num2date(days).isoformat())


def ticks(axis: Any, name: str) -> Chart:
    scale = scale_of(axis)
    return {
        **axis_title(axis, name),
        f"{name}_scale": scale,
        f"{name}_ticks": [as_time(tick) if scale == "datetime" else float(tick) for tick in axis.get_majorticklocs()],
        f"{name}_tick_labels": [label.get_text() for label in axis.get_ticklabels()],
    }


def coordinate(value: Any) -> Any:
    if kind_of(value) == "datetime64":
        return str(value.astype("datetime64[s]"))
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, str):
        return value
    return None if kind_of(value) == "MaskedConstant" else float(value)


def is_guide(line: Any) -> bool:
    """As from axhline(), which marks a level and holds no data."""
    return bool(line.get_transform() != line.axes.transData)


def line_chart(axes: Any, lines: List[Any]) -> Chart:
    elements = []
    for line in lines:
        points = [[coordinate(x), coordinate(y)] for x, y in zip(line.get_xdata(), line.get_ydata())]
        elements.append({"label": label_of(line, "Line"), "points": points})
    return {"type": "line", **ticks(axes.xaxis, "x"), **ticks(axes.yaxis, "y"), "elements": elements}


def scatter_chart(axes: Any) -> Chart:
    # A collection keeps its dates only as numbers.
    read_x, read_y = (as_time if scale_of(axis) == "datetime" else coordinate for axis in (axes.xaxis, axes.yaxis))
    elements = []
    for collection in axes.collections:
        points = [[read_x(x), read_y(y)] for x, y in collection.get_offsets()]
        elements.append({"label": label_of(collection, "Group"), "points": points})
    return {"type": "scatter", **ticks(axes.xaxis, "x"), **ticks(axes.yaxis, "y"), "elements": elements}


def name_at(axis: Any, position: float) -> str:
    """The category that a bar or box stands at. On an axis of numbers, the number."""
    named = list(zip(axis.get_majorticklocs(), axis.get_ticklabels()))
    if not named or kind_of(axis.get_major_locator()) not in ("FixedLocator", "StrCategoryLocator"):
        return as_time(position) if scale_of(axis) == "datetime" else f"{position:g}"
    return str(min(named, key=lambda tick: abs(float(tick[0]) - position))[1].get_text())


def bar_chart(axes: Any, groups: List[Any]) -> Chart:
    """In E2B's form, x is always the axis of the categories."""
    is_upright = groups[0].orientation != "horizontal"
    across, along = (axes.xaxis, axes.yaxis) if is_upright else (axes.yaxis, axes.xaxis)
    elements = []
    for group in groups:
        for bar in group:
            if is_upright:
                position, value = bar.get_x() + bar.get_width() / 2, bar.get_height()
            else:
                position, value = bar.get_y() + bar.get_height() / 2, bar.get_width()
            elements.append({"label": name_at(across, position), "group": label_of(group, "Group"), "value": value})
    return {"type": "bar", **axis_title(across, "x"), **axis_title(along, "y"), "elements": elements}


def pie_chart(axes: Any) -> Chart:
    elements = [
        {"label": wedge.get_label(), "angle": round(float(abs(wedge.theta2 - wedge.theta1)), 4), "radius": wedge.r}
        for wedge in axes.patches
    ]
    return {"type": "pie", "elements": elements}


def box_chart(axes: Any, boxes: List[Any], is_upright: bool) -> Chart:
    across, along = (axes.xaxis, axes.yaxis) if is_upright else (axes.yaxis, axes.xaxis)
    names = {"min": "whislo", "first_quartile": "q1", "median": "med", "third_quartile": "q3", "max": "whishi"}
    elements = []
    for position, box in boxes:
        figures: Chart = {name: float(box[source]) for name, source in names.items()}
        outliers = [float(each) for each in box.get("fliers", ())]
        elements.append({"label": name_at(across, position), **figures, "outliers": outliers})
    return {"type": "box_and_whisker", **axis_title(across, "x"), **axis_title(along, "y"), "elements": elements}


def chart_of_axes(axes: Any) -> Chart:
    lines = [line for line in axes.lines if not is_guide(line)]
    bars = [group for group in axes.containers if kind_of(group) == "BarContainer"]
    shapes = {kind_of(each) for each in (*axes.patches, *axes.collections, *axes.images)}
    chart: Chart = {"type": "unknown", "elements": []}
    if axes.name != "rectilinear":
        pass
    elif hasattr(axes, "cordon_boxes"):
        chart = box_chart(axes, axes.cordon_boxes, axes.cordon_is_upright)
    # Error bars are lines too.
    elif bars and (any(group.errorbar for group in bars) or not lines) and shapes <= {"Rectangle", "LineCollection"}:
        chart = bar_chart(axes, bars)
    elif lines and not shapes:
        chart = line_chart(axes, lines)
    elif not lines and shapes == {"PathCollection"}:
        chart = scatter_chart(axes)
    elif not lines and shapes == {"Wedge"}:
        chart = pie_chart(axes)
    return {"title": axes.get_title() or None, **chart}


def count_points(axes: Any) -> int:
    points = sum(len(line.get_xydata()) for line in axes.lines) + 2 * len(axes.patches)
    return int(points + sum(len(collection.get_offsets()) for collection in axes.collections))


def chart_of(figure: Any) -> Optional[Chart]:
    """The figure's data, in the form that E2B's clients read."""
    drawn = [axes for axes in figure.axes if axes.has_data() and axes.get_label() != "<colorbar>"]
    if not drawn or sum(map(count_points, drawn)) > MOST_POINTS:
        return None
    if len(drawn) == 1:
        return chart_of_axes(drawn[0])
    title = figure._suptitle and figure._suptitle.get_text()
    return {"type": "superchart", "title": title or "", "elements": [chart_of_axes(axes) for axes in drawn]}


def draw(figure: Any) -> Dict[str, Any]:
    """Closes it, also if it cannot be drawn: every later cell would try again."""
    global last_figure
    last_figure = figure
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close(figure)
    image = io.BytesIO()
    try:
        figure.savefig(image, format="png", bbox_inches="tight")
    except Exception as error:
        print(f"The figure could not be drawn. {type(error).__name__}: {error}", file=sys.stderr)
        return {}
    formats = {"png": base64.b64encode(image.getvalue()).decode()}
    # Axes can hold anything, and the picture is a whole result without its data.
    try:
        chart = chart_of(figure)
    except Exception:
        chart = None
    return {**formats, "chart": kernel.plain(chart)} if chart else formats


def unbundle(bundle: Any) -> Dict[str, Any]:
    """Jupyter names formats by media type. Those that Cordon has no name for go into `extra`."""
    formats: Dict[str, Any] = {}
    for kind, content in ((bundle[0] if isinstance(bundle, tuple) else bundle) or {}).items():
        content = base64.b64encode(content).decode() if isinstance(content, bytes) else kernel.plain(content)
        if kind in MEDIA_TYPES:
            formats[MEDIA_TYPES[kind]] = content
        else:
            formats.setdefault("extra", {})[kind] = content
    return formats


def adapt_pyplot(pyplot: Any) -> None:
    pyplot.show = kernel.show_figures
    original_savefig, original_bxp = pyplot.savefig, pyplot.Axes.bxp

    def savefig(*arguments: Any, **options: Any) -> Any:
        """Showing a figure closes it, after which the original would write a blank picture."""
        if last_figure and not pyplot.get_fignums():
            return last_figure.savefig(*arguments, **options)
        return original_savefig(*arguments, **options)

    def bxp(axes: Any, bxpstats: Any, positions: Any = None, *arguments: Any, **options: Any) -> Any:
        """Once they are drawn, boxes are only lines."""
        artists = original_bxp(axes, bxpstats, positions, *arguments, **options)
        places = range(1, len(bxpstats) + 1) if positions is None else positions
        axes.cordon_boxes = [*getattr(axes, "cordon_boxes", ()), *zip(places, bxpstats)]
        axes.cordon_is_upright = options.get("vert") in (None, True) and options.get("orientation") != "horizontal"
        return artists

    pyplot.savefig = functools.wraps(original_savefig)(savefig)
    pyplot.Axes.bxp = functools.wraps(original_bxp)(bxp)


def adapt_pillow(module: Any) -> None:
    original = module.Image.save

    def save(image: Any, fp: Any, *arguments: Any, **options: Any) -> Any:
        # Matplotlib saves through Pillow, and its figure is shown anyway.
        is_figure = sys._getframe(1).f_globals.get("__name__", "").startswith("matplotlib")
        saved = original(image, fp, *arguments, **options)
        if isinstance(fp, (str, os.PathLike)) and not is_figure:
            kernel.display(image)
        return saved

    module.Image.show = lambda image, *_, **__: kernel.display(image)
    if os.environ.get("CORDON_SHOW_SAVED_IMAGES"):
        module.Image.save = functools.wraps(original)(save)


def adapt_ipython(module: Any) -> None:
    """Outside a notebook, its display() would only print, and its clear_output() would print a terminal's codes."""
    original = module.display

    def display(*values: Any, **options: Any) -> Any:
        return (original if has_jupyter else kernel.display)(*values, **options)

    module.display = functools.wraps(original)(display)
    module.clear_output = lambda wait=False: None


def translate(code: str) -> str:
    """Has IPython itself turn its magics into calls on a shell, which shares the cells' names."""
    shells = __import__("IPython.core.interactiveshell", fromlist=["InteractiveShell"])
    if not shells.InteractiveShell.initialized():
        config = __import__("traitlets.config", fromlist=["Config"]).Config()
        config.HistoryManager.enabled = False
        shell = shells.InteractiveShell.instance(config=config, user_module=sys.modules["__main__"], colors="NoColor")
        shell.display_pub.publish = lambda data, *_, **__: kernel.display(data, raw=True)
        vars(sys.modules["builtins"])["display"] = kernel.display
    return str(shells.InteractiveShell.instance().transform_cell(code))


def without_magic(line: "re.Match[str]") -> str:
    indent, kind, rest = line.groups()
    if kind == "%cd":
        return f"{indent}__import__('os').chdir(__import__('os').path.expanduser({rest.strip()!r}))"
    command = {"!": rest, "%pip": "python3 -m pip" + rest, "%matplotlib": ""}[kind]
    return f"{indent}__shell__({command!r})" if command else indent + "pass"


def as_notebook(code: str, error: SyntaxError) -> str:
    """For a cell that Python rejects. A notebook also takes one that is all indented, or that has magics."""
    margin = re.match(r"(?:[ \t]*\n)*([ \t]+)\S", code)
    if isinstance(error, IndentationError) and margin:
        return re.sub("(?m)^" + margin[1], "", code)
    has_magic = re.search(r"^\s*([\w, ]+=\s*)?[%!]|^\s*[\w.]+\?\??\s*$", error.text or "")
    if has_magic and __import__("importlib.util").util.find_spec("IPython"):
        return translate(code)
    raise error
